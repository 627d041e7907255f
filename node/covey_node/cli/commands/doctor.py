"""`covey doctor`: checks of the node and its surroundings, each with a remedy."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import asdict

import click
from google.protobuf.empty_pb2 import Empty

from covey import lapses
from covey.client import Client
from covey.errors import CoveyError, InvalidArgument, NoRoute, PermissionDenied, Unavailable
from covey.v1.node_pb2 import Peer, Status, Worker
from covey.v1.probe_pb2 import Probe, ProbeList, ProbeNodeRequest, ProbeWorkerRequest
from covey_node.cli import machine_checks
from covey_node.cli.findings import Finding, Patient, Result
from covey_node.cli.kit import Command, connected, fail, has_credential, home_path
from covey_node.cli.printing import answer
from covey_node.cli.settings_access import node_is_down
from covey_node.cli.text import Line, dim, paragraph, table, word
from covey_node.cli.views.peer import acts_for, clock_remark
from covey_node.cli.views.worker import gives_the_node_away, login_words, sandbox_words, users_words
from covey_node.home import Home

_GET_BUBBLEWRAP = 'Take the step that the check `bubblewrap` names, or set sandbox = "auto".'
_OWN_ENVIRONMENT = "The node has the PATH and the variables that it was started with."


async def _settings(patient: Patient) -> AsyncIterator[Finding]:
    if patient.home:
        from covey_node.config import Settings
        from covey_node.settings.loading import load

        file = patient.home.settings_file
        load(Settings, file, os.environ)
        yield Finding("settings", Result.OK, f"{file} loads" if file.exists() else f"no {file} yet")


async def _node(patient: Patient) -> AsyncIterator[Finding]:
    if isinstance(status := patient.status, CoveyError):
        raise status
    yield Finding("node", Result.OK, f"{status.node} answers, with covey {status.version}, to {status.user}")
    if any(worker.draining for worker in await _own_workers(patient)):
        yield Finding("drain", Result.FAIL, "its workers take no new work", "End that with `covey drain --undo`.")


async def _set_aside(patient: Patient) -> AsyncIterator[Finding]:
    status = patient.status
    if isinstance(status, CoveyError):
        status = machine_checks.set_aside(patient.home) if patient.home else Status()
    for entry in status.set_aside:
        yield Finding("set aside", Result.WARN, f"{entry.kind} {entry.name}: {entry.reason}", entry.remedy)
    if more := status.set_aside_count - len(status.set_aside):
        yield Finding("set aside", Result.WARN, f"and {more:,} more", "The table set_aside in covey.db has them all.")


async def _bubblewrap(patient: Patient) -> AsyncIterator[Finding]:
    if patient.home:
        from covey_node.workspaces import diagnosis

        yield Finding.of(diagnosis.of_sandbox())


async def _nodes_own(patient: Patient) -> AsyncIterator[Finding]:
    """A node may run under another account, PATH or Python than this shell."""
    if isinstance(patient.status, CoveyError):
        return
    request = ProbeNodeRequest()
    if patient.home:
        from covey_node.workspaces import toolchains

        request.variables.extend(name for name in os.environ if name.isascii() and os.environ[name])
        request.toolchain_variables.extend(name for name in toolchains.variables() if name in request.variables)
    try:
        found = await patient.client.call("ProbeNode", request, ProbeList)
    except PermissionDenied:
        return  # The check of the back ends says so.
    except InvalidArgument:
        raise InvalidArgument("the node runs an older Covey than this command", "Restart or upgrade it.") from None
    for probe in found.probes:
        if not probe.check.startswith("profile "):
            probe.check = f"node {probe.check}"
        yield Finding.of(probe)


async def _own_workers(patient: Patient) -> list[Worker]:
    if isinstance(patient.status, CoveyError):
        return []
    return [worker for worker in await patient.client.workers() if worker.node == patient.status.node]


async def _workers(patient: Patient) -> AsyncIterator[Finding]:
    for worker in await _own_workers(patient):
        result, remedy = Result.OK, ""
        if worker.sandbox == "missing":
            result, remedy = Result.FAIL, _GET_BUBBLEWRAP
        elif gives_the_node_away(worker):
            result = Result.WARN
            remedy = f"These users can act as the owner. Give it a sandbox, or unset workers.{worker.name}.users."
        text = f"for {users_words(worker)}. Sandbox: {sandbox_words(worker)}"
        yield Finding(f"worker {worker.name}", result, text, remedy)
        if login := login_words(worker):
            remedy = f"Name its users in workers.{worker.name}.users, or unset that." * ("*" in worker.users)
            yield Finding(f"login {worker.name}", Result.WARN if remedy else Result.OK, login, remedy)


async def _back_ends(patient: Patient) -> AsyncIterator[Finding]:
    for worker in await _own_workers(patient):
        try:
            probe = await patient.client.call("ProbeWorker", ProbeWorkerRequest(worker=worker.name), Probe)
        except PermissionDenied:
            yield Finding("back ends", Result.WARN, "were not started", "Only an admin may start them.")
            return
        if probe.result == "skipped":
            probe.result, probe.text = Result.WARN, "was not tried"
        remedy = f"Mend that, or see `covey config get workers.{worker.name}`. {_OWN_ENVIRONMENT}"
        remedy = "" if probe.result == Result.OK else remedy
        yield Finding(f"back end {worker.name}", Result(probe.result), probe.text, remedy)


async def _pauses(patient: Patient) -> AsyncIterator[Finding]:
    """After the back ends, since to try one may end its lapse."""
    for worker in await _own_workers(patient):
        resume = f"`covey worker resume {worker.handle}` ends that"
        if worker.lapse.cause:
            text = f"{worker.handle} {lapses.in_short(worker.lapse)}"
            yield Finding("pause", Result.WARN, text, f"It is tried again by itself, and {resume} at once.")
        elif worker.paused:
            yield Finding("pause", Result.WARN, f"{worker.handle} starts no turns", f"{resume}.")


async def _peers(patient: Patient) -> AsyncIterator[Finding]:
    if isinstance(patient.status, CoveyError):
        return
    peers = await patient.client.peers()
    for peer in peers:
        check, linked = f"peer {peer.name}", f"is linked through {peer.relay}" if peer.relay else "is linked"
        if peer.knows_no_grants:
            text = "runs a Covey that issues no grants, so any node may act for its owner and the users at home there"
            yield Finding(check, Result.WARN, text, "Upgrade it.")
        if peer.external and not peer.acts_for:
            remedy = f"On {patient.status.founder}, run `covey peer enroll {peer.name} --for USER`."
            yield Finding(check, Result.WARN, "is enrolled for no user, and acts only as `mesh.vouch` allows", remedy)
        elif peer.external:
            yield Finding(check, Result.OK, f"is external, needs no link, and {acts_for(peer)}")
        elif not peer.connected:
            text = f"no link: {peer.reason}" if peer.reason else "no link"
            yield Finding(check, Result.FAIL, text, _link_remedy(peer, peers, patient.status.standby))
        elif remark := clock_remark(peer):
            yield Finding(check, Result.WARN, f"{linked}, but {remark}", "Set both clocks by NTP.")
        else:
            yield Finding(check, Result.OK, f"{linked}, and its clock is {abs(peer.clock_offset_s):.1f} s from ours")


def _link_remedy(peer: Peer, peers: Sequence[Peer], standby: str) -> str:
    if any("does not count this certificate as a member" in each.reason for each in peers):
        return "This node has been removed. Get a new invite from the founder, and run `covey peer join INVITE`."
    if peer.reason.startswith(NoRoute.code):
        return NoRoute.remedy
    if peer.founder:
        if_lost = f"run `covey peer promote {standby}` on {standby}" if standby else "restore its backup"
        return f"Start it, or check its address. If it is lost for good, {if_lost}."
    return f"Start it, check its address, or take it out with `covey peer remove {peer.name}`."


# A check yields any number of findings. A refusal that it raises is a failure under its name here.
CHECKS: dict[str, Callable[[Patient], AsyncIterator[Finding]]] = {
    "settings": _settings,
    "node": _node,
    "storage": machine_checks.storage,
    "set aside": _set_aside,
    "ports": machine_checks.ports,
    "certificates": machine_checks.certificates,
    "installed": machine_checks.installed,
    "bubblewrap": _bubblewrap,
    "node's own": _nodes_own,
    "workers": _workers,
    "back ends": _back_ends,
    "pauses": _pauses,
    "peers": _peers,
}


@click.command(cls=Command)
@click.option("--dismiss", is_flag=True, help="Stop naming what has been set aside so far. It stays in the database.")
@connected
async def command(client: Client, dismiss: bool) -> None:
    """Check the node, its machine, workers, profiles and peers. Exit 1 if a check fails."""
    if dismiss:
        await client.call("DismissSetAside", Empty(), Empty)
    patient = Patient(client, await _status(client), None if has_credential() else Home(home_path()))
    findings: list[Finding] = []
    for name, check in CHECKS.items():
        try:
            async for finding in check(patient):
                if not _repeats(finding, findings):
                    findings.append(finding)
        except CoveyError as error:
            findings.append(Finding(name, Result.FAIL, error.message, error.remedy))
    ok = all(finding.result != Result.FAIL for finding in findings)
    answer({"ok": ok, "checks": [asdict(finding) for finding in findings]}, lambda: _view(findings))
    if not ok:
        fail()


def _repeats(finding: Finding, earlier: list[Finding]) -> bool:
    """Whether the node has found of itself just what this shell has."""
    same = finding.check.removeprefix("node "), finding.result, finding.text
    return any((other.check, other.result, other.text) == same for other in earlier)


async def _status(client: Client) -> Status | CoveyError:
    if node_is_down():
        return Unavailable(f"no node is running in {home_path()}", "Start it with `covey serve`.")
    try:
        return await client.status()
    except CoveyError as error:
        return error


def _view(findings: list[Finding]) -> list[Line]:
    rows: list[tuple[Line, Line, Line]] = []
    for finding in findings:
        first, *rest = paragraph(finding.text) + paragraph(dim(finding.remedy))
        rows += [(word(finding.result), finding.check, first), *(("", "", line) for line in rest)]
    return table(rows)
