"""Looking at watchers, closing them, and saying that work is waiting."""

import logging
from collections.abc import Callable

from covey.errors import EvidenceRefused, InvalidArgument, LimitExceeded, NotFound, PermissionDenied, WrongState
from covey.limits import MAX_WAITING_CHARS
from covey.v1 import watcher_pb2 as wire
from covey.v1.node_pb2 import Status
from covey.v1.task_pb2 import Task, Waiting
from covey_node.operations.finding import Finder
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import kin, kinds, rows, specs
from covey_node.tasks.intake import running_task
from covey_node.tasks.kinds import Trait
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller
from covey_node.users.roster import Directory
from covey_node.watchers import notifications, records
from covey_node.watchers.firing import Firing
from covey_node.watchers.proof import Demand
from covey_node.watchers.records import ClosedBy, Watch
from covey_node.watchers.settings import WatcherSettings

log = logging.getLogger(__name__)

_NOTIFICATIONS_IN_STATUS = 5
# No one would be reminded of these, and a step of a work order ends with its turn.
_FIELDS_OF_THE_TASK = ("task_id", "user", "title", "worker", "node", "origin", "kind", "type", "parent_id")


class Watchers:
    def __init__(
        self,
        store: Store,
        lifecycle: Lifecycle,
        finder: Finder,
        directory: Directory,
        firing: Firing,
        settings: Callable[[], WatcherSettings],
    ) -> None:
        self._store, self._lifecycle, self._finder, self._directory = store, lifecycle, finder, directory
        self._firing, self._settings = firing, settings

    @operation("ListWatchers")
    async def list_watchers(self, caller: Caller, request: wire.ListWatchersRequest) -> wire.WatcherPage:
        watches, token = await self._store.scan(lambda db: records.page(db, caller.scope, request))
        watches = [watch for watch in watches if kin.reaches(self._store.reader, caller, watch.row)]
        return wire.WatcherPage(watchers=map(self._shown, watches), next_page_token=token)

    @operation("GetWatcher", forwardable=True)
    async def get(self, caller: Caller, request: wire.WatcherRequest) -> wire.Watcher:
        found = await self._find(caller, request.id)
        if isinstance(found, str):
            return await self._finder.ask(caller, found, "GetWatcher", request, wire.Watcher)
        return self._shown(found)

    @operation("CloseWatcher", forwardable=True)
    async def close(self, caller: Caller, request: wire.CloseWatcherRequest) -> wire.Watcher:
        found = await self._find(caller, request.id)
        if isinstance(found, str):
            return await self._finder.ask(caller, found, "CloseWatcher", request, wire.Watcher)

        def close(tx: Tx) -> Watch:
            if not (watch := records.find(tx, caller.scope, found.id)):
                raise records.no_such_watcher(request.id)
            if not watch.done:
                watch.watcher.evidence.CopyFrom(Demand(self._settings(), watch.row.task).judge(request.evidence))
                self._firing.close(tx, watch, ClosedBy.SIGNAL)
            return watch

        try:
            return self._shown(await self._store.write(close))
        except EvidenceRefused as refusal:
            log.warning(
                "Refused the evidence for watcher %s: %s",
                found.id,
                refusal.message,
                extra={"task_id": found.row.task.task_id},
            )
            raise

    @operation("MarkWaiting")
    async def mark_waiting(self, caller: Caller, request: wire.MarkWaitingRequest) -> Task:
        if len(request.what) > MAX_WAITING_CHARS:
            raise LimitExceeded(f"`what` may have {MAX_WAITING_CHARS} characters", limit="max_waiting_chars")
        if not (what := " ".join(request.what.split())):
            raise InvalidArgument("`what` is missing: say what the work waits for")
        specs.check_word("until", request.until)

        def mark(tx: Tx) -> Row:
            if not (row := running_task(tx, caller)):
                raise PermissionDenied("only a worker can say that its work is waiting", "Do it during a turn.")
            if not kinds.has(row.task, Trait.MAY_WAIT):
                raise WrongState(
                    f"a turn of kind {row.task.kind} cannot leave work waiting, and no deadline has moved",
                    "Say in your answer how the work stands.",
                )
            if (until := specs.read_time(request.until, tx.now, "until")) <= tx.now:
                raise InvalidArgument(f"until {request.until!r} has passed")
            row.task.waiting.CopyFrom(Waiting(what=what, until=until))
            self._lifecycle.save(tx, row)
            return row

        return (await rows.written(self._store, mark)).task

    @operation("ListNotifications")
    async def list_notifications(self, caller: Caller, request: wire.ListNotificationsRequest) -> wire.NotificationPage:
        return await self._store.scan(lambda db: notifications.page(db, caller.scope, request))

    async def _find(self, caller: Caller, given: str) -> Watch | str:
        """The watcher, or the name of the peer that has it."""
        watch, node = None, records.node_of(given)
        if node:
            watch = records.find(self._store.reader, caller.scope, given)
        else:
            try:
                found = await self._finder.find(caller, given)
            except NotFound:
                raise records.no_such_watcher(given) from None
            node = found.origin if isinstance(found, Task) else found.sender
            watch = None if isinstance(found, Task) else records.latest(self._store.reader, found)
        if watch and kin.reaches(self._store.reader, caller, watch.row):
            return watch
        if node == self._finder.node or node not in self._directory.members or caller.forwarded_by:
            raise records.no_such_watcher(given)
        return node

    def _shown(self, watch: Watch) -> wire.Watcher:
        task, settings = watch.row.task, self._settings()
        shown = wire.Watcher(id=watch.id, **{field: getattr(task, field) for field in _FIELDS_OF_THE_TASK})
        shown.MergeFrom(watch.watcher)
        if not watch.done:
            no_reply_closes = watch.row.ended or task.HasField("waiting")
            shown.done_signal = "explicit" if settings.needs_signal(task) or no_reply_closes else "result"
            shown.required = Demand(settings, task).required
        return shown


def add_to_status(db: Reader, caller: Caller, status: Status) -> None:
    status.open_watchers = records.count_not_done(db, caller.scope)
    status.notifications.extend(notifications.unresolved(db, caller.scope, _NOTIFICATIONS_IN_STATUS))
