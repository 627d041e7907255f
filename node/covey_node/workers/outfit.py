"""The variables, login files and sandbox of a worker's own program, which alone is given a way to its model."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace

from covey.errors import PermissionDenied
from covey_node.keys.loans import NO_FORWARDER, Loan
from covey_node.loading import load
from covey_node.users.callers import why_only_owners
from covey_node.workers.lending import loan_for, own_variables
from covey_node.workers.surroundings import confinement, environment
from covey_node.workers.turn import ActiveTurn
from covey_node.workspaces.network import endpoints
from covey_node.workspaces.network.variables import proxies_in
from covey_node.workspaces.sandbox import Confinement


@dataclass(frozen=True, slots=True, repr=False)
class Outfit:
    env: dict[str, str]
    # By their place in the session's folder. None for one that must not be there.
    files: Mapping[str, bytes | None]
    walls: Confinement | None


@contextlib.asynccontextmanager
async def outfitted(turn: ActiveTurn, login_files: Mapping[str, bytes | None]) -> AsyncIterator[Outfit]:
    """Its stand-in keys are good until the block ends."""
    worker, env, walls = turn.settings, environment(turn, with_keys=True), confinement(turn)
    if not ((own := own_variables(worker)) or login_files):
        yield Outfit(env, {}, walls)
        return

    def lent(variables: Mapping[str, str], forwarder: str = NO_FORWARDER) -> Loan:
        real = Loan({name: variables[name] for name in own if name in variables}, dict(login_files), forwarder)
        return loan_for(worker, real, sandboxed=bool(walls))

    # From the variables as their owner wrote them, so that no task's id can open a way out.
    urls = lent(own).endpoints
    _require_use(turn, loan := lent(env))
    async with contextlib.AsyncExitStack() as stack:
        if loan.routes:
            forwarder = await stack.enter_async_context((await load("covey_node.keys.forwarder")).serving(own))
            loan = lent(env, forwarder.url)
            forwarder.routes = loan.routes
            loan.env |= _past_the_proxy(env)
            urls.append(forwarder.url)
        if walls:
            network = walls.network and walls.network.reaching(*endpoints.of_urls(dict.fromkeys(urls)))
            walls = replace(walls, hidden=(*walls.hidden, *loan.key_files), network=network)
        yield Outfit(env | loan.env, loan.files, walls)


def _past_the_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """A proxy of the machine's could not reach the forwarder."""
    listed = proxies_in(env).get("no", "")
    return {} if listed == "*" else dict.fromkeys(("NO_PROXY", "no_proxy"), f"{listed},127.0.0.1".lstrip(","))


def _require_use(turn: ActiveTurn, loan: Loan) -> None:
    """Decided on the very bytes that the turn would get, since a login may have come after the task was accepted.

    A renewal or a probe belongs to no task, and has no user's prompt.
    """
    catalog = turn.host.catalog
    if loan.inside and turn.settings.users is None and turn.row.seq and turn.user not in catalog.owners():
        name = turn.row.task.worker
        raise PermissionDenied(
            f"{turn.user or 'a task for nobody'} may not use {name}@{catalog.node}{why_only_owners(name, loan.inside)}"
        )
