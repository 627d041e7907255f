"""Sends each schedule's task when its tick comes."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import partial

from covey.errors import CoveyError, NotFound, WrongState
from covey.v1.schedule_pb2 import Schedule
from covey_node.clock import Clock
from covey_node.delegation.placement import Placement
from covey_node.schedules import ticks
from covey_node.schedules.settings import ScheduleSettings
from covey_node.store import aside, culprits
from covey_node.store.database import Store
from covey_node.store.faults import described
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.changes import Changes
from covey_node.tasks.intake import Intake
from covey_node.tasks.kinds import Kind
from covey_node.users.callers import OWNER, Caller
from covey_node.users.roster import Directory

log = logging.getLogger(__name__)

# A tick that is later than this has been missed.
_ON_TIME_S = 60
# A clock that goes back further was wrong, and a schedule does not wait for it to catch up.
_CORRECTION_S = 3 * 3600
# Timers do not notice a clock that is set, or a laptop that sleeps.
_LONGEST_SLEEP_S = 600
_AFTER_A_FAULT_S = 60


class Tick(StrEnum):
    SENT = "sent"
    OVERLAPPED = "overlapped"
    MISSED = "missed"
    REFUSED = "refused"


class Scheduler:
    def __init__(
        self,
        node: str,
        store: Store,
        clock: Clock,
        intake: Intake,
        placement: Placement,
        directory: Directory,
        changes: Changes,
        settings: Callable[[], Mapping[str, ScheduleSettings]],
        start_order: Callable[[Tx, Caller, str, str], str],
    ) -> None:
        self._start_order = start_order
        self._store, self._clock, self._intake, self._placement = store, clock, intake, placement
        self._node, self._directory, self._changes, self._settings = node, directory, changes, settings
        # Told a schedule's name and why its ticks have begun to be refused, or '' once that is over.
        self.on_trouble: list[Callable[[Tx, str, str], None]] = []
        self._stirred = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        # By name: the settings that it was worked out from, the time from which it holds, and the tick.
        self._upcoming: dict[str, tuple[ScheduleSettings, float, float]] = {}

    async def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def settings_changed(self) -> None:
        self._store.post(self.adopt_settings)
        self._stirred.set()

    def adopt_settings(self, tx: Tx) -> None:
        """A schedule that is new, switched on or given other times begins now, with no missed ticks."""
        wanted, stored = self._settings(), dict(tx.all("SELECT name, timing FROM schedules"))
        for name in stored.keys() - wanted.keys():
            tx.run("DELETE FROM schedules WHERE name = ?", name)
            self._upcoming.pop(name, None)
            self._tell(tx, name, "")
        for name, schedule in wanted.items():
            timing = f"{schedule.cron} {schedule.timezone}" if schedule.enabled else ""
            if stored.get(name) != timing:
                sql = """INSERT INTO schedules VALUES (?1, ?2, ?3, x'')
                         ON CONFLICT DO UPDATE SET timing = ?2, handled_until = max(handled_until, ?3)"""
                tx.run(sql, name, timing, tx.now)

    def skip_past_ticks(self, tx: Tx) -> None:
        """After a restore: the node that the copy was made of may have run them."""
        tx.run("UPDATE schedules SET handled_until = max(handled_until, ?)", tx.now)

    def shown(self, db: Reader, name: str, schedule: ScheduleSettings) -> Schedule:
        handled_until, record = _stored(db, name, self._clock.now())
        record.name, record.cron, record.timezone = name, schedule.cron, schedule.timezone
        record.worker, record.type, record.enabled = schedule.worker, schedule.type, schedule.enabled
        record.order = schedule.order
        if schedule.enabled:
            record.next_tick_at = ticks.next_tick(schedule.cron, schedule.timezone, handled_until) or 0
        return record

    async def _run(self) -> None:
        while True:
            self._stirred.clear()
            try:
                sleep_s = await self._send_what_is_due()
            except Exception:
                log.exception("The schedules could not be run, and are tried again in %d s", _AFTER_A_FAULT_S)
                sleep_s = _AFTER_A_FAULT_S
            timer = self._clock.call_later(sleep_s, self._stirred.set) if sleep_s is not None else None
            try:
                await self._stirred.wait()
            finally:
                if timer:
                    timer.cancel()

    async def _send_what_is_due(self) -> float | None:
        """Returns how long there is nothing to do, or None if there is no schedule."""
        while enabled := {name: schedule for name, schedule in self._settings().items() if schedule.enabled}:
            now = self._clock.now()
            upcoming = {name: self._next_tick(name, schedule, now) for name, schedule in enabled.items()}
            if not (due := [name for name, tick in upcoming.items() if tick <= now]):
                return min(min(upcoming.values()) - now, _LONGEST_SLEEP_S)
            await asyncio.gather(*(self._handle(name, enabled[name]) for name in due))
        return None

    def _next_tick(self, name: str, schedule: ScheduleSettings, now: float) -> float:
        """A schedule about which nothing is known counts as due, so that it is looked at."""
        known, since, tick = self._upcoming.get(name, (None, now, now))
        return tick if known is schedule and since <= now + _CORRECTION_S else now

    async def _handle(self, name: str, schedule: ScheduleSettings) -> None:
        with contextlib.suppress(CoveyError):
            await self._placement.prepare(Caller(self.scope_of(schedule)), [] if schedule.order else [schedule.worker])
        handled_until = await self._store.write_until_stored(partial(self._tick, name=name, schedule=schedule))
        tick = ticks.next_tick(schedule.cron, schedule.timezone, handled_until)
        self._upcoming[name] = (schedule, handled_until, float("inf") if tick is None else tick)

    def _tick(self, tx: Tx, name: str, schedule: ScheduleSettings) -> float:
        """The task and the mark that its tick is handled are one commit."""
        handled_until, record = _stored(tx, name, tx.now)
        if handled_until > tx.now + _CORRECTION_S:
            handled_until = tx.now
        tick = ticks.last_tick(schedule.cron, schedule.timezone, handled_until, tx.now)
        if tick is not None and self._settings().get(name) == schedule:
            was, record.reason = record.reason, ""
            record.last_tick_at, handled_until = tick, tick
            try:
                record.last_tick = culprits.insist(tx, lambda tx: self._send(tx, name, schedule, record))
            except Exception as error:
                if culprits.must_pass(tx, error):
                    raise
                aside.log_fault(f"Schedule {name} failed", error)
                record.last_tick, record.reason = (
                    Tick.REFUSED,
                    str(error) if isinstance(error, CoveyError) else described(error),
                )
            if record.last_tick != Tick.SENT:
                log.warning("Schedule %s sent no task: %s", name, record.reason or f"its tick {record.last_tick}")
            if bool(was) != bool(record.reason):
                self._tell(tx, name, record.reason)
            for scope in (self.scope_of(schedule), OWNER):
                self._changes.touch(tx, scope)
        sql = "UPDATE schedules SET handled_until = ?, record = ? WHERE name = ?"
        tx.run(sql, handled_until, record.SerializeToString(), name)
        return handled_until

    def _send(self, tx: Tx, name: str, schedule: ScheduleSettings, record: Schedule) -> Tick:
        if schedule.missed == "skip" and tx.now - record.last_tick_at > _ON_TIME_S:
            return Tick.MISSED
        if schedule.user != OWNER:
            self._require_user(schedule.user, at_home=not schedule.order)
        scope, task_id = self.scope_of(schedule), ticks.task_id(name, record.last_tick_at)
        if not rows.find(tx, scope, task_id):
            before = rows.find(tx, scope, record.last_task_id)
            if schedule.overlap == "skip" and before and not before.ended:
                return Tick.OVERLAPPED
            if schedule.order:
                task_id = self._start_order(tx, Caller(scope), schedule.order, task_id)
            else:
                self._intake.accept(tx, Caller(scope), task_id, schedule.spec(), kind=Kind.CRON)
        record.last_task_id = task_id
        return Tick.SENT

    def scope_of(self, schedule: ScheduleSettings) -> str:
        return self._directory.holders.named_in_settings(schedule.user)

    def _require_user(self, user: str, *, at_home: bool) -> None:
        """A user's tasks all start at one node, which is where their ids are compared and their lists are read."""
        if not (account := self._directory.accounts.get(user)):
            raise NotFound(f"the mesh has no user {user!r}")
        if at_home and account.user.node != self._node:
            raise WrongState(f"{user} lives on {account.user.node}, so their schedule belongs in that node's settings")

    def _tell(self, tx: Tx, name: str, reason: str) -> None:
        for listener in self.on_trouble:
            listener(tx, name, reason)


def _stored(db: Reader, name: str, now: float) -> tuple[float, Schedule]:
    handled_until, record = db.one("SELECT handled_until, record FROM schedules WHERE name = ?", name) or (now, b"")
    return handled_until, aside.parsed(db, Schedule, record, f"last tick of the schedule {name}") or Schedule()
