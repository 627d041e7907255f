"""Sends notifications to their users' targets through apprise, and tries again when that fails."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from covey.backoff import Backoff
from covey.v1.watcher_pb2 import Notification
from covey_node.clock import Alarm, Clock
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.changes import Changes
from covey_node.threads import Threads
from covey_node.users.callers import OWNER, acting_user
from covey_node.users.holders import Holders
from covey_node.watchers import notifications, records
from covey_node.watchers.settings import WatcherSettings

log = logging.getLogger(__name__)

BACKOFF = Backoff((10, 60, 300, 1800, 7200, 21_600))
_TIMEOUT_S = 20
_THREADS = 4
_MOST_SPELT_OUT = 20
_DUE = "target = ? AND state = 'pending' AND send_at <= ?"


@dataclass(slots=True)
class _Target:
    # As the settings name them.
    user: str
    url: str
    alarm: Alarm
    sending: asyncio.Task[None] | None = None


class Delivery:
    """Each target gets one message at a time, with all that is due for it, so a flood becomes a digest."""

    def __init__(
        self, holders: Holders, store: Store, clock: Clock, changes: Changes, settings: Callable[[], WatcherSettings]
    ) -> None:
        self._node, self._holders = holders.node, holders
        self._store, self._clock, self._changes, self._settings = store, clock, changes, settings
        self._threads = Threads("covey-notify", _THREADS)
        self._targets: dict[str, _Target] = {}
        # The targets with news, and when the oldest of it was stored.
        self._queued: set[str] = set()
        self._queued_at = 0.0
        self._started = False
        store.after_commit.append(self._committed)

    async def start(self) -> None:
        self._started = True
        self.settings_changed()

    async def stop(self) -> None:
        """What was not confirmed stays pending, and goes again after the next start."""
        self._started = False
        for key in list(self._targets):
            self._drop(key)
        self._threads.shutdown(wait=False, cancel_futures=True)

    def settings_changed(self) -> None:
        if not self._started:
            return
        users = {OWNER, *self._settings().notify} - {acting_user(OWNER, self._node)}
        wanted = {_key(user, url): (user, url) for user in users for url in self._urls(user)}
        for key in self._targets.keys() - wanted.keys():
            self._drop(key)
        for key in wanted.keys() - self._targets.keys():
            self._targets[key] = _Target(*wanted[key], Alarm(self._clock, partial(self._wake, key)))
            self._wake(key)
        self._store.post(self._give_up_removed_targets)

    def queue(self, tx: Tx, scope: str, notification: int) -> None:
        if not self._holders.is_current(scope):
            return
        user = OWNER if scope == OWNER else acting_user(scope, self._node)
        for key in {_key(user, url) for url in self._urls(user)}:
            tx.run("INSERT INTO deliveries VALUES (?, ?, 'pending', 0, ?)", notification, key, tx.now)
            if not self._queued:
                self._queued_at = tx.now
            self._queued.add(key)

    def _committed(self, tx: Tx) -> None:
        """Watchers that are due together may fire in several commits, and still make one message."""
        if self._queued and not records.due(self._store.reader, self._queued_at, 1):
            while self._queued:
                self._wake(self._queued.pop())

    def _urls(self, user: str) -> set[str]:
        """The owner may be written `owner` or `owner@NODE`."""
        notify = self._settings().notify
        return {*notify.get(user, ()), *notify.get(acting_user(user, self._node), ())}

    def _drop(self, key: str) -> None:
        target = self._targets.pop(key)
        target.alarm.cancel()
        if target.sending:
            target.sending.cancel()

    def _give_up_removed_targets(self, tx: Tx) -> None:
        for key in tx.column("SELECT DISTINCT target FROM deliveries WHERE state = 'pending'"):
            if self._started and key not in self._targets:
                tx.run("UPDATE deliveries SET state = 'failed' WHERE target = ? AND state = 'pending'", key)

    def _wake(self, key: str) -> None:
        if (target := self._targets.get(key)) and not target.sending:
            target.sending = asyncio.create_task(self._send_all(key, target))

    async def _send_all(self, key: str, target: _Target) -> None:
        db = self._store.reader
        try:
            while due := db.all(f"SELECT notification, tries FROM deliveries WHERE {_DUE}", key, self._clock.now()):
                send = partial(_send, target.url, self._node, self._oldest([seq for seq, _ in due]), len(due))
                fault = await asyncio.get_running_loop().run_in_executor(self._threads, send)
                if fault:
                    # The rest of the URL may be a secret.
                    log.warning("Notifying %s by %s failed: %s", target.user, target.url.partition(":")[0], fault)
                await self._store.write_until_stored(partial(self._record, key=key, due=due, sent=not fault))
            (next_at,) = db.one("SELECT min(send_at) FROM deliveries WHERE target = ? AND state = 'pending'", key)
            if next_at is not None:
                target.alarm.set(next_at)
        finally:
            target.sending = None

    def _oldest(self, due: list[int]) -> list[Notification]:
        return [notifications.by_seq(self._store.reader, seq) for seq in sorted(due)[:_MOST_SPELT_OUT]]

    def _record(self, tx: Tx, key: str, due: list[tuple[int, int]], sent: bool) -> None:
        def after(tries: int) -> tuple[str, float]:
            if sent or tries >= len(BACKOFF.steps_s):
                return "sent" if sent else "failed", tx.now
            return "pending", tx.now + BACKOFF.delay_s(tries)

        sql = "UPDATE deliveries SET state = ?, send_at = ?, tries = tries + 1 WHERE notification = ? AND target = ?"
        tx.execute_many(sql, [(*after(tries), seq, key) for seq, tries in due])
        if target := self._targets.get(key):
            self._changes.touch(tx, self._holders.named_in_settings(target.user))


def _key(user: str, url: str) -> str:
    return hashlib.sha256(f"{user} {url}".encode()).hexdigest()[:24]


def _send(url: str, node: str, first: list[Notification], count: int) -> str:
    """Runs on a thread, since both the import and the sending block. Returns what went wrong."""
    try:
        import apprise

        from covey_node.watchers.digests import digest

        sender = apprise.Apprise()
        if not sender.add(url):
            return "apprise cannot use this URL; see `watchers.notify`"
        # One URL can name several services, each with its own limits.
        kind, form, taken = apprise.NotifyType.WARNING, apprise.NotifyFormat.TEXT, True
        for service in sender:
            title, body = digest(service, node, first, count)
            taken &= bool(apprise.Apprise([service]).notify(body, title, kind, form, timeout=_TIMEOUT_S))
    except Exception as error:
        return f"apprise raised {type(error).__name__}"
    return "" if taken else "the service did not take it"
