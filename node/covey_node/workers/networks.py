"""The network that a worker's settings give to its turns and to its checks."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping

from covey_node.workers.settings import WorkerSettings
from covey_node.workers.turn import ActiveTurn, Host
from covey_node.workspaces import toolchains
from covey_node.workspaces.network import endpoints
from covey_node.workspaces.network.rules import Network
from covey_node.workspaces.network.variables import machines_proxies


def of_turn(turn: ActiveTurn) -> Network | None:
    """None for the machine's own. Only what the owner wrote can open a way, never a task's text or id."""
    worker = turn.settings
    given = {name: os.environ[name] for name in worker.pass_env if name in os.environ} | worker.env
    named = [
        turn.host.api_address(),
        *endpoints.in_variables(given, models=True),
        *endpoints.in_command(f"{shlex.join(worker.command)}\n{worker.setup}", models=True),
    ]
    return _network(turn.host, worker, given, named, turn.output.post_note)


def of_check(
    host: Host, worker: WorkerSettings | None, env: Mapping[str, str], script: str, on_refused: Callable[[str], None]
) -> Network | None:
    """`env` and `script` are the profile's. No other URL in them counts: it may be that of the server under test."""
    named = [*endpoints.in_variables(env, models=False), *endpoints.in_command(script, models=False)]
    return _network(host, worker, env, named, on_refused)


def _network(
    host: Host,
    worker: WorkerSettings | None,
    env: Mapping[str, str],
    named: Iterable[str],
    on_refused: Callable[[str], None],
) -> Network | None:
    node, own = host.catalog.node_settings(), toolchains.variables()
    mode = (worker and worker.network) or node.network
    if mode == "host":
        return None
    texts = toolchains.package_settings()
    mirrors = [endpoint for text in texts for endpoint in endpoints.in_settings_file(text)]
    listed = () if mode == "none" else (*node.reach, *(worker.reach if worker else ()))
    reach = [*listed, *named, *mirrors, *endpoints.in_variables(own, models=False)]
    setting = "the worker's `reach`" if worker else f"`reach` under [node] on {host.catalog.node}"
    network = Network(mode, proxies=machines_proxies(env, texts), on_refused=on_refused, setting=setting)
    return network.reaching(*dict.fromkeys(filter(None, reach)))
