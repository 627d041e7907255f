"""The parts that every feature stands on, wired together."""

from collections.abc import Awaitable, Callable
from functools import cache, partial

from covey.shortage import Resource
from covey.v1.approval_pb2 import ApprovalRequest
from covey.words import CancelCause
from covey_node.api.http.listener import HttpListener
from covey_node.clock import Clock
from covey_node.config import LiveSettings
from covey_node.delegation.abandoned import Abandoned
from covey_node.delegation.confirming import Confirming
from covey_node.delegation.errands import Errands
from covey_node.delegation.executor import Executor
from covey_node.delegation.forwarding import Forwarding
from covey_node.delegation.grants import Seals
from covey_node.delegation.homeward import Homeward
from covey_node.delegation.issuing import Issuing
from covey_node.delegation.moves import Moves
from covey_node.delegation.origin import Origin
from covey_node.delegation.outbox import Outbox
from covey_node.delegation.placement import Placement
from covey_node.delegation.receiving import Receiver
from covey_node.delegation.refusing import Refusing
from covey_node.delegation.removals import Removing
from covey_node.delegation.resyncing import Resyncing
from covey_node.delegation.revoking import Revoking
from covey_node.delegation.verdicts import Verdicts
from covey_node.delegation.vouching import Vouching
from covey_node.delegation.workers import LocalWorkers, MeshWorkers
from covey_node.home import Home
from covey_node.membership.mesh import Mesh
from covey_node.membership.reach import owner_token
from covey_node.operations.admin import Admin
from covey_node.operations.draining import Draining
from covey_node.operations.finding import Finder
from covey_node.operations.mentions import Mentions
from covey_node.operations.overview import Overview
from covey_node.operations.owning import Owning
from covey_node.operations.plans import OperatingPlans
from covey_node.operations.reading import Reading
from covey_node.operations.registry import Operations
from covey_node.operations.sending import Sending
from covey_node.operations.steering import Steering
from covey_node.operations.tools.toolset import ToolSet
from covey_node.shortages import Shortages
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import dependencies, rows, waits
from covey_node.tasks.arrears import Arrears
from covey_node.tasks.casualties import Casualties
from covey_node.tasks.changes import Changes
from covey_node.tasks.family import Family
from covey_node.tasks.hooks import Hooks
from covey_node.tasks.intake import Intake
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.plan_table import PlanTable
from covey_node.tasks.plans import Plans
from covey_node.tasks.pruning import Pruning
from covey_node.tasks.readiness import Readiness
from covey_node.tasks.reasons import Reason
from covey_node.tasks.reports import Reports
from covey_node.tasks.resuming import Resuming
from covey_node.tasks.retrying import Retrying
from covey_node.tasks.stages import Stages
from covey_node.tasks.stopping import Stopping
from covey_node.users.callers import Caller
from covey_node.users.roster import Removals
from covey_node.users.tokens import Tokens
from covey_node.watchers.lapse_news import LapseNews
from covey_node.watchers.notifications import Notifications
from covey_node.watchers.plan_endings import PlanEndings
from covey_node.workers import probes
from covey_node.workers.catalog import Catalog
from covey_node.workers.dispatcher import Dispatcher
from covey_node.workers.folders import Folders
from covey_node.workers.lapses import Lapses
from covey_node.workers.occupancy import Occupancy
from covey_node.workers.pauses import Pauses
from covey_node.workers.runners import command, python
from covey_node.workers.setbacks import Setbacks
from covey_node.workers.turn import ActiveTurn, Host, Runner
from covey_node.workers.turns import Turns


class Core:
    """Only wiring. A feature's `install` takes from it the parts that it needs."""

    def __init__(self, home: Home, settings: LiveSettings, clock: Clock, store: Store, mesh: Mesh) -> None:
        self.home, self.settings, self.clock, self.store, self.mesh = home, settings, clock, store, mesh
        self.name = mesh.identity.name
        self.tokens = Tokens(mesh.directory, clock, owner_token(home))
        homeward = Homeward(mesh.links, self.tokens, lambda *call: self.operations.serve(*call))
        self.operations: Operations = Operations(self.name, lambda: mesh.directory.founder, homeward.call, self.tokens)
        self.http = HttpListener(home, mesh.identity, mesh.reach, self.tokens)
        self.runners: dict[str, Runner] = {"command": command.run, "python": python.run}
        # By runner: how `covey doctor` tries a worker's back end.
        self.probes: dict[str, probes.ProbeRun] = {"command": probes.command, "python": probes.python}
        # By runner: asks a worker's usual model for one word, and raises as a turn would.
        self.trials: dict[str, Runner] = {}
        # Each looks at something else that tasks will need.
        self.node_probes: list[probes.NodeProbe] = []
        # Each wraps every turn: it is given the turn and what would have run it.
        self.around_turns = Hooks[Callable[[ActiveTurn, Runner], Awaitable[None]]]()
        # Each adds a named moment, with facts about it, to a task's trace. Empty while tracing is off.
        self.tracers: list[Callable[[Tx, rows.Row, str, dict[str, str | float]], None]] = []
        # Told of a long task that has got a step further.
        self.on_progress: list[Callable[[Tx, rows.Row], None]] = []
        # Starts an order of this node's, by its id and a key for the run. It returns the id of the run's task.
        self.start_order: Callable[[Tx, Caller, str, str], str]
        # Takes the user's answer to work that waits for their review, and whether it approves.
        self.answer_review: Callable[[Tx, rows.Row, ApprovalRequest, bool], None]
        # Run once, ahead of recovery, when the database is a copy whose node may have gone on since.
        self.on_restored: list[Callable[[Tx], None]] = []
        # The first run in the transaction that recovers tasks, before any turn or link. The last at the end.
        self.on_recovering: list[Callable[[Tx], None]] = []
        self.on_started: list[Callable[[], Awaitable[None]]] = []
        self.on_stopping: list[Callable[[], Awaitable[None]]] = []
        self.shortages = Shortages(home.path, clock, self._shortages_changed)
        self.on_stopping.append(self.shortages.close)
        mesh.relay.is_on = lambda: settings.current.mesh.relay
        mesh.relay.is_short_of_memory = lambda: Resource.MEMORY in self.shortages.lacking
        settings.on_changed.append(mesh.relay.settings_changed)
        self._wrapped_runner = cache(self._wrap_runner)
        self._build_tasks()
        self._build_workers()
        self._build_delegation()
        self._build_operations()
        self.tools = ToolSet(self.name, self.operations, self.dispatcher.active)
        mesh.directory.on_removed.append(self._removed)

    def _build_tasks(self) -> None:
        live = self.settings
        self.lifecycle = lifecycle = Lifecycle(self.store.reader, self.name, self.mesh.directory.holders.peer)
        self.reports = Reports()
        self.arrears = arrears = Arrears(self.store, self.clock)
        self.store.after_commit.append(arrears.committed)
        self.on_stopping.append(arrears.stop)
        self.readiness = Readiness(lifecycle, arrears, lambda: live.current.delegation)
        self.family = Family(lifecycle)
        self.resuming = Resuming(lifecycle, arrears, self.readiness, self.family, lambda: live.current.delegation)
        self.stopping = Stopping(lifecycle, arrears)
        self.stages = Stages(self.store, lifecycle, self.resuming, self.stopping, self.shortages)
        self.on_recovering.append(self.stages.recover)
        self.on_stopping.append(self.stages.close)
        self.changes = Changes(self.store, self.clock)
        self.notifications = Notifications(self.changes)
        self.pruning = Pruning(self.store, self.clock, lambda: live.current.tasks)
        self.pruning.keepers += [dependencies.is_needed, waits.is_awaited]
        live.on_changed.append(self.pruning.run)

    def _build_workers(self) -> None:
        live = self.settings
        self.folders, directory = Folders(self.home), self.mesh.directory
        self.catalog = Catalog(
            *(self.name, lambda: live.current.node, lambda: live.current.workers, self.folders),
            members=lambda: (name for name, member in directory.members.items() if not member.external),
        )
        directory.on_changed.append(self.catalog.members_changed)
        self.on_started.append(self.folders.trash.start)
        self.on_stopping.append(self.folders.trash.stop)
        self.host = Host(
            *(self.clock, self.catalog, self.folders, self.tokens, self.shortages, self.mesh.reach.local_credential),
            api_address=lambda: self.mesh.reach.api.local,
            goes_on=lambda seq: self.resuming.goes_on(self.store.reader, seq),
            reason_of=partial(Reason, self.store, self.lifecycle),
        )
        self.turns = Turns(
            *(self.host, self.store, self.lifecycle, self.reports, self.resuming, self.stages, self.stopping),
            task_settings=lambda: live.current.tasks,
            delegation_settings=lambda: live.current.delegation,
        )
        self.dispatcher = Dispatcher(
            self.store, self.clock, self.catalog, self.shortages, self.arrears.halted, self.turns, self._run_turn
        )
        self.occupancy = Occupancy(self.name, self.store)
        self.occupancy.sources.append(self.dispatcher.uses)
        self.pauses = Pauses(self.store, self.lifecycle, self.arrears, self.catalog)
        self.pauses.on_changed += [self.catalog.settings_changed, self.dispatcher.settings_changed]
        self.on_recovering.append(self.pauses.forget_removed)
        self.prober = probes.Prober(self.host, self.store, self.lifecycle, self.reports, self.probes)
        self.lapses = Lapses(self.store, self.clock, self.catalog, self.pauses, partial(self.prober.trial, self.trials))
        self.setbacks = Setbacks(self.store, self.clock, self.catalog, self.lapses, self.dispatcher)
        self.pauses.on_changed.append(self.setbacks.pauses_changed)
        self.turns.hold = self.setbacks.hold
        self.catalog.on_login_changed.append(self.lapses.try_soon)
        self.on_started.append(self.lapses.start)
        self.on_stopping.append(self.lapses.stop)
        self.pruning.on_pruned.append(self.folders.forget_session)
        live.on_changed += [
            self.catalog.settings_changed,
            self.dispatcher.settings_changed,
            self.pauses.settings_changed,
            self.lapses.try_all_soon,
        ]

    def _build_delegation(self) -> None:
        live, store, links, directory = self.settings, self.store, self.mesh.links, self.mesh.directory
        local = LocalWorkers(self.catalog.get, self.catalog.all, self.dispatcher.load, self.dispatcher.tasks_held_by)
        self.workers = MeshWorkers(self.name, local, links, store, self.clock)
        seals, versions = Seals(store.reader, self.mesh.identity, directory, self.clock), self.mesh.versions
        issuing = Issuing(store.reader, links, directory.holders, seals, versions, self.clock)
        self.vouching = vouching = Vouching(
            directory, links, versions, seals, issuing, self.clock, lambda: live.current.mesh
        )
        self.placement = Placement(self.name, store, self.workers, links, vouching)
        self.intake = Intake(
            *(self.name, self.lifecycle, self.readiness, self.stages, self.placement.place, directory.holders.peer),
            task_settings=lambda: live.current.tasks,
            delegation_settings=lambda: live.current.delegation,
        )
        self.outbox = Outbox(store, links, directory.holders, self.clock)
        self.receiver = Receiver(store, links, directory, self.clock)
        shared = (
            self.outbox,
            self.receiver,
            vouching,
            directory,
            Abandoned(self.changes, self.outbox, directory.holders),
        )
        self.origin = Origin(self.name, self.lifecycle, self.stages, self.stopping, *shared)
        self.executor = Executor(
            self.name, store, self.intake, self.stopping, self.reports, self.outbox, vouching, directory, local
        )
        self.confirming = Confirming(store, self.clock, links, self.outbox, self.receiver, vouching, self.executor)
        self.revoking = Revoking(store, self.clock, links, directory.holders, versions, self.arrears, self.stopping)
        self.errands = Errands(store, self.changes, links, self.tokens, vouching, self.revoking)
        self.on_restored.append(self.confirming.restored)
        self.on_recovering += [self.confirming.recover, self.errands.recover]
        self.on_stopping += [self.confirming.jobs.stop, self.errands.jobs.stop, self.revoking.stop]
        live.on_changed.append(self.confirming.look_again)
        directory.on_changed.append(self.confirming.look_again)
        self.verdicts = Verdicts(self.stages, self.origin, self.executor, self.outbox)
        self.receiver.handlers["verdict"] = self.verdicts.receive
        self.casualties = Casualties(self.name, store, self.lifecycle, self.changes, self._recall)
        Refusing(self.origin, self.executor, self.outbox, self.receiver, vouching)
        self.removing = Removing(self.lifecycle, self.arrears, self.stopping, self.outbox)
        self.resyncing = resyncing = Resyncing(
            self.mesh.identity, self.lifecycle, self.arrears, self.outbox, self.origin, self.executor
        )
        self.mesh.on_joined.append(resyncing.rejoined)
        self.on_restored += [resyncing.restored, self.origin.abandoned.restored]
        self.moves = Moves(
            *(self.name, self.store, self.lifecycle, self.intake, self.placement, self.workers, links, versions),
            *(self.outbox, self.origin, self.revoking),
        )
        self.forwarding = Forwarding(links, self.tokens, vouching, self.errands, self.operations.serve)
        # Each step passes on what the one before it has changed.
        store.before_commit += [
            self.arrears.pay,
            self.dispatcher.start_turns,
            self.executor.send_updates,
            self.outbox.flush,
        ]
        self.pruning.keepers.append(lambda db, row: self.outbox.refers_to(db, row.seq))
        self.pruning.keepers.append(issuing.is_needed)
        self.dispatcher.on_load_changed.append(self.workers.load_changed)
        self.workers.on_changed.append(self.changes.touch_everyone)
        directory.on_changed.append(self.changes.touch_everyone)
        self.mesh.relay_search.faults_changed = self.changes.touch_everyone
        live.on_changed.append(self.workers.settings_changed)
        self.pauses.on_changed.append(self.workers.settings_changed)
        self.catalog.on_changed.append(self.workers.settings_changed)

    def _build_operations(self) -> None:
        store, mesh, changes = self.store, self.mesh, self.changes
        self.finder = finder = Finder(self.name, store, mesh.links, self.outbox, self.forwarding, self.shortages)
        self.plans = Plans(
            *(
                store,
                self.clock,
                self.lifecycle,
                self.arrears,
                self.intake,
                self.readiness,
                self.stopping,
                self.pruning,
            ),
            is_named_user=lambda scope: bool(mesh.directory.account_of(scope)),
        )
        self.retrying = Retrying(
            *(self.lifecycle, self.arrears, self.intake, self.readiness.upstreams, self.placement.place_again),
            is_of_first_release=mesh.versions.knows_no_grants,
        )
        self.plan_table = PlanTable(is_linked=lambda peer: mesh.links.get(peer) is not None)
        lapsed = partial(self.workers.lapsed, self.catalog.lapses)
        self.lapse_news = LapseNews(self.name, store, self.clock, self.notifications, lapsed)
        self.workers.on_catalog_changed.append(self.lapse_news.catalog_changed)
        self.on_started.append(self.lapse_news.start)
        self.on_stopping.append(self.lapse_news.stop)
        self.plan_endings = PlanEndings(store, self.arrears, self.plan_table, self.notifications)
        self.on_started.append(self.plan_endings.start)
        self.on_stopping.append(self.plan_endings.stop)
        self.sending = Sending(
            store, self.clock, self.arrears, finder, self.intake, self.plans, self.placement, changes
        )
        self.overview = Overview(
            *(store, finder, changes, mesh.directory, mesh.links, mesh.reach, self.outbox, self.workers),
            *(self.occupancy, mesh.versions),
        )
        self.overview.lapses = self.lapse_news.needs
        self.reading = Reading(store, self.clock, finder, changes)
        self.mentions = Mentions(self.home, store.reader, self.settings, mesh)
        self.draining = Draining(store, self.catalog, self.workers, mesh)
        self.operating_plans = OperatingPlans(
            store, self.clock, self.arrears, changes, self.intake, self.retrying, self.plan_table
        )
        for group in (
            self.draining,
            Owning(store, mesh, self.workers, self.occupancy, self.pauses, self.lapses),
            self.sending,
            self.overview,
            self.reading,
            Steering(
                self.arrears,
                finder,
                self.intake,
                self.placement,
                self.stopping,
                self.resuming,
                self.retrying,
                self.moves,
            ),
            self.operating_plans,
            Admin(store, self.settings, mesh, self.tokens, self.overview, self.mentions),
        ):
            self.operations.add(group)

    def _shortages_changed(self) -> None:
        self.store.stir()
        self.changes.touch_everyone()

    def _run_turn(self, turn: ActiveTurn) -> Awaitable[None]:
        return self._wrapped_runner(turn.row.plain)(turn)

    def _wrap_runner(self, plain: bool) -> Runner:
        run: Runner = self._run_bare
        for wrapper in reversed(self.around_turns.for_plain if plain else self.around_turns.all):
            run = _wrapped(run, wrapper)
        return run

    def _run_bare(self, turn: ActiveTurn) -> Awaitable[None]:
        return self.runners[turn.settings.runner](turn)

    def _recall(self, tx: Tx, row: rows.Row) -> None:
        self.dispatcher.stop_asked(tx, row, CancelCause.SHUTDOWN)
        self.origin.recall(tx, row)

    def _removed(self, tx: Tx, removals: Removals) -> None:
        for peer, peer_key in removals.members.items():
            if peer == self.name:
                self.resyncing.rejoined(tx)
                continue
            self.removing.peer_removed(tx, peer, peer_key)
            self.origin.abandoned.forget(tx, peer)
            for part in (self.receiver, self.workers, self.placement, self.confirming, self.errands):
                part.forget(tx, peer)
        for user in removals.users:
            self.removing.user_removed(tx, user)


def _wrapped(run: Runner, wrapper: Callable[[ActiveTurn, Runner], Awaitable[None]]) -> Runner:
    return lambda turn: wrapper(turn, run)
