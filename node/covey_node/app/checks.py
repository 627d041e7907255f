"""Wires acceptance checks into a node."""

from typing import NamedTuple

from covey.v1.mesh_pb2 import Envelope
from covey_node.agents.roles import ROLES
from covey_node.app.core import Core
from covey_node.checks import probing
from covey_node.checks.examiner import Examiner
from covey_node.checks.gate import Gate
from covey_node.checks.judge import Judge
from covey_node.checks.profiles import Profiles
from covey_node.checks.remote import RemoteChecks
from covey_node.operations.checks import CheckOperations
from covey_node.store.transaction import Tx
from covey_node.worktrees.checkouts import Checkouts
from covey_node.worktrees.transfers import Transfers


class Checks(NamedTuple):
    gate: Gate
    remote: RemoteChecks


def install(core: Core, transfers: Transfers, checkouts: Checkouts) -> Checks:
    store, lifecycle, live = core.store, core.lifecycle, core.settings
    profiles = Profiles(
        core.folders,
        lambda: live.current.task_acceptance,
        lambda: {*ROLES, *(worker.role for worker in core.workers.known_as(""))},
    )
    examiner = Examiner(store, core.host, profiles, transfers, checkouts)
    judge = Judge(core.name, store, lifecycle, profiles, examiner)
    gate = Gate(store, lifecycle, core.resuming, core.stopping, profiles, examiner, judge)
    remote = RemoteChecks(lifecycle, core.origin, core.outbox, core.catalog, core.workers, profiles, judge)

    def receive_verdict(tx: Tx, peer: str, envelope: Envelope) -> None:
        row = core.executor.find(tx, peer, envelope.verdict.key)
        if row and row.assignment(tx).origin_profile:
            envelope.verdict.verification.node = peer
            gate.carry_out(tx, row, envelope.verdict)

    profiles.announce()
    live.on_changed.append(profiles.announce)
    judge.on_verdict.append(gate.carry_out)
    core.receiver.handlers["verdict"] = receive_verdict
    core.pruning.on_pruned.append(judge.forget)
    core.on_recovering.append(judge.recover)
    core.on_started.append(examiner.remove_leftovers)
    core.on_stopping.append(judge.jobs.stop)
    core.node_probes.append(lambda: probing.probe(lambda: live.current.task_acceptance, profiles, examiner))
    core.operations.add(CheckOperations(store.reader, core.finder, examiner))
    return Checks(gate, remote)
