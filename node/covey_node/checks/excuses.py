"""Why a check may not run. It runs a candidate's code, so it must give nobody a power that they lacked."""

from covey_node.agents import roles
from covey_node.users.callers import OWNER, acting_user, is_nobody, may_use
from covey_node.workers.catalog import Catalog
from covey_node.workers.settings import WorkerSettings
from covey_node.workspaces import levels

NOBODY = "it acts for nobody"
NO_COMMANDS = "its worker may run no commands"
NO_SANDBOX = "its user may run no commands on this node, which has no sandbox"


def of_profile(catalog: Catalog, scope: str, worker: WorkerSettings | None) -> str:
    """For a profile of the node's. There is no worker for a branch that came from a peer."""
    if is_nobody(scope):
        return NOBODY
    if worker and not _runs_commands(worker):
        return NO_COMMANDS
    return "" if scope == OWNER or (worker and worker.uses_process) or is_walled(catalog, worker) else NO_SANDBOX


def of_declared(catalog: Catalog, scope: str, worker: WorkerSettings | None) -> str:
    """For a repository's checks, which cover any worker as long as there is a sandbox."""
    if not is_nobody(scope) and is_walled(catalog, worker):
        return ""
    excuse = of_profile(catalog, scope, worker)
    return "" if excuse == NO_SANDBOX and _has_a_bare_worker(catalog, scope) else excuse


def of_checkout(catalog: Catalog, scope: str, worker: WorkerSettings) -> str:
    """For their `setup` in a worker's checkout, where it has that worker's variables and session."""
    return of_declared(catalog, scope, worker) if _runs_commands(worker) else NO_COMMANDS


def is_walled(catalog: Catalog, worker: WorkerSettings | None) -> bool:
    """Also if its settings demand a sandbox that the machine lacks, since then nothing runs."""
    wanted = (worker or WorkerSettings.model_construct()).wanted_sandbox(catalog.node_settings())
    return levels.level_for(wanted) not in levels.UNSAFE


def _runs_commands(worker: WorkerSettings) -> bool:
    if worker.runner == "model":
        return roles.allows(worker, "run_command")
    return not (worker.runner == "acp" and worker.permissions == "deny")


def _has_a_bare_worker(catalog: Catalog, scope: str) -> bool:
    """Whoever may use a process that has no sandbox owns the node already."""
    user, settings = acting_user(scope, catalog.node), catalog.worker_settings()
    return any(
        worker.sandbox in levels.UNSAFE
        and _runs_commands(settings[worker.name])
        and may_use(worker, user, via_peer=True)
        for worker in catalog.all()
    )
