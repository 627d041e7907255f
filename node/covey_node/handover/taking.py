"""At the origin: takes a user's calls from their home, and keeps what the home has yet to do for them."""

from collections import Counter

from google.protobuf.message import DecodeError, Message

from covey.errors import InvalidArgument, PermissionDenied, WrongState
from covey.methods import METHODS
from covey.v1.coding_pb2 import Base
from covey.v1.handover_pb2 import HandedBranch, Handover, HandoverNews, HandoverQuery
from covey.v1.landing_pb2 import LandRequest
from covey.v1.mesh_pb2 import ForwardedCall
from covey.v1.node_pb2 import Status
from covey.v1.task_service_pb2 import SendPlanRequest, SendTaskRequest
from covey.v1.worktree_pb2 import UploadBaseRequest
from covey.words import LandingState
from covey_node.checks import declared, excuses
from covey_node.delegation.vouching import Claim, Vouching
from covey_node.handover.lists import leave_to
from covey_node.landing import records as landings
from covey_node.membership.links import Links
from covey_node.operations.registry import Operations
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import kinds, plan_records, rows
from covey_node.tasks.handed import Kind
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.users.callers import OWNER_AT, Caller, may_use, user_name
from covey_node.watchers import records as watchers
from covey_node.workers.catalog import Catalog

_STARTS = frozenset({"SendTask", "SendPlan", "RetryTask", "RecheckTask", "RetryPlan", "Land"})
_TAKEN = _STARTS | {
    *("OfferBase", "UploadBase", "GetTask", "ListTasks", "WaitTask", "ReadOutput", "CancelTask", "GetTree"),
    *("ReadBranch", "ReadDiff", "ReadCheckOutput", "GetPlan", "ListPlans", "WaitPlan", "CancelPlan"),
    *("ListLandings", "CancelLandings", "ReadLanding", "ReportBranch", "ListWatchers", "GetStatus", "WaitForChange"),
}
_MOST_ASKED, _MOST_TOLD = 1000, 32
_MAX_WORDS_CHARS = 2000
# The worker that every node begins with. That it is closed says nothing of what its owner wants.
_FIRST_WORKER = "shell"


class Taking:
    def __init__(
        self,
        store: Store,
        links: Links,
        vouching: Vouching,
        operations: Operations,
        lifecycle: Lifecycle,
        catalog: Catalog,
    ) -> None:
        self._store, self._vouching, self._operations = store, vouching, operations
        self._node, self._lifecycle, self._catalog = catalog.node, lifecycle, catalog
        # By scope: the calls under way that may start work.
        self._starting = Counter[str]()
        links.answer("HandOver", ForwardedCall, self._take)
        links.answer("ReadHandovers", HandoverQuery, self._read)

    def ended(self, tx: Tx, row: Row) -> None:
        """A named user's command fetches their branches, as it does from their home."""
        task = row.task
        if row.sender or not task.worktree.commit or task.parent_id or task.kind in kinds.SIDE_KINDS:
            return
        if (
            task.root_node != self._node
            and task.user == OWNER_AT + task.root_node == OWNER_AT + row.assignment(tx).base.node
        ):
            tx.run("REPLACE INTO undelivered VALUES (NULL, ?, ?)", row.seq, row.scope)

    def is_needed(self, db: Reader, row: Row) -> bool:
        is_due = row.task.worktree.commit and db.one("SELECT 1 FROM undelivered WHERE task = ?", row.seq)
        return bool(is_due) and self._vouching.holders.is_current(row.scope)

    async def _take(self, peer: str, call: ForwardedCall) -> Message:
        scope, starts = self._user_of(peer, call), call.method in _STARTS
        if call.method not in _TAKEN:
            raise InvalidArgument(f"{self._node} does not take {call.method[:80]!r} for an origin's", "Upgrade it.")
        try:
            request = METHODS[call.method].request.FromString(call.request)
        except DecodeError:
            raise InvalidArgument(f"the request of {call.method} cannot be decoded") from None
        self._require_able(scope, request)
        caller = Caller(scope, call.in_person, via_peer=True, forwarded_by=peer, grant=call.grant)
        self._starting[scope] += starts
        try:
            await self._keep_seal(scope, peer, call.grant)
            answer = await self._operations.here(caller, call.method, request, METHODS[call.method].response)
        finally:
            self._starting[scope] -= starts
        if isinstance(answer, Status):
            leave_to(peer, self._store.reader, scope, answer)
        return answer

    async def _read(self, peer: str, query: HandoverQuery) -> HandoverNews:
        scope, db = self._user_of(peer, query), self._store.reader
        await self._keep_seal(scope, peer, query.grant)

        def note(tx: Tx) -> None:
            for branch in query.branches[:_MOST_TOLD]:
                self._delivered(tx, scope, branch)
            for number in query.tidied[:_MOST_TOLD]:
                tx.run("UPDATE landings SET is_untidy = 0 WHERE seq = ? AND scope = ?", number % 2**63, scope)

        # The home may have given up on a call that is still at work here.
        is_starting = self._starting[scope] > 0
        await (self._store.write(note) if query.branches or query.tidied else self._store.settled())
        asked = query.asked[:_MOST_ASKED]
        news = await self._store.scan(lambda db: HandoverNews(handovers=[_standing(db, scope, each) for each in asked]))
        for standing in news.handovers if is_starting else ():
            standing.is_at_work = True
        for seq in db.column("SELECT task FROM undelivered WHERE scope = ? ORDER BY seq LIMIT ?", scope, _MOST_TOLD):
            row = rows.get(db, seq)
            path = row.assignment(db).base.path
            news.branches.add(task_id=row.task.task_id, commit=row.task.worktree.commit, path=path)
        untidy = landings.select(db, "is_untidy AND +scope = ? ORDER BY random() LIMIT ?", scope, _MOST_TOLD)
        news.untidy.extend(entry for entry in untidy if entry.node != self._node)
        return news

    def _delivered(self, tx: Tx, scope: str, branch: HandedBranch) -> None:
        if not (row := rows.find(tx, scope, branch.task_id)) or row.task.worktree.commit != branch.commit:
            return
        if tx.run("DELETE FROM undelivered WHERE task = ?", row.seq).rowcount and row.ended:
            work = row.task.worktree
            work.branch, work.delivered = branch.branch[:_MAX_WORDS_CHARS] or work.branch, bool(branch.branch)
            row.task.notices.extend(filter(None, [branch.notice[:_MAX_WORDS_CHARS]]))
            self._lifecycle.save(tx, row)

    def _user_of(self, peer: str, claim: Claim) -> str:
        scope, objection, _ = self._vouching.decide(peer, claim)
        if objection or self._vouching.seals.home_of(scope) != peer:
            raise PermissionDenied(objection or f"only a user's home can hand their work over, and {peer} is not that")
        return scope

    async def _keep_seal(self, scope: str, peer: str, grant: str) -> None:
        if hop := self._vouching.seals.newer(scope, peer, grant):
            await self._store.write(lambda tx: self._vouching.seals.keep(tx, scope, hop))

    def _require_able(self, scope: str, request: Message) -> None:
        """Of a repository: that this node is open to the user at all, and can run the checks that are the origin's."""
        for base in _bases_in(request):
            user, workers = user_name(scope, self._node), self._catalog.all()
            is_lent = any(may_use(worker, user, via_peer=True) for worker in workers)
            if not is_lent and any(worker.name != _FIRST_WORKER for worker in workers):
                raise PermissionDenied(
                    f"{user} may use none of the workers of {self._node}, so it takes no repository of theirs either",
                    f"The owner of {self._node} decides that with a worker's `users` and `peers`.",
                )
            runs_here = any(check.on == declared.ORIGIN for check in declared.parse(base.checks))
            if runs_here and (excuse := excuses.of_declared(self._catalog, scope, None)):
                raise WrongState(
                    f"{self._node} could not run the checks in {declared.FILE}: {excuse}",
                    f"See `covey doctor` on {self._node}, or choose another origin.",
                )


def _bases_in(request: Message) -> list[Base]:
    match request:
        case Base():
            found = [request]
        case SendTaskRequest() | UploadBaseRequest():
            found = [request.base]
        case SendPlanRequest():
            found = [request.base, *request.bases]
        case LandRequest():
            found = [request.into]
        case _:
            found = []
    return [base for base in found if base.commit]


def _standing(db: Reader, scope: str, asked: Handover) -> Handover:
    """A watcher that has a step left may yet start a turn."""
    told = Handover(kind=asked.kind, name=asked.name)
    if asked.kind == Kind.TASK and (row := rows.find(db, scope, asked.name)):
        told.is_known, told.is_at_work = True, row.is_at_work or watchers.has_steps_left(db, row)
    elif asked.kind == Kind.PLAN and plan_records.is_arriving(db, scope, asked.name):
        told.is_known = told.is_at_work = True
    elif asked.kind == Kind.PLAN and (plan := plan_records.find(db, scope, asked.name)):
        told.is_known = True
        told.is_at_work = not plan_records.has_ended(db, scope, asked.name) or any(
            row.is_at_work or watchers.has_steps_left(db, row) for row in plan_records.all_members(db, plan)
        )
    elif asked.kind == Kind.QUEUE and (
        queue := landings.queue_for(db, scope, Base(path=asked.path, branch=asked.name))
    ):
        record = queue.record
        counts = dict(db.all("SELECT state, count(*) FROM landings WHERE queue = ? GROUP BY 1", record.id))
        told.queue_id, told.is_known = record.id, bool(counts)
        told.is_at_work = bool(counts.keys() - {LandingState.LANDED, LandingState.LEFT_OUT})
        told.mark = f"{record.version} {record.passed} {sorted(counts.items())}"
    return told
