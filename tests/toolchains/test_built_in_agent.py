"""The built-in agent's commands have what toolchains need."""

import pytest

from tests.agents.model.rig import Rig, agent
from tests.scripted_model import Reply, ScriptedModel

pytestmark = pytest.mark.system


async def test_a_command_has_the_nodes_mirror_and_what_an_earlier_task_left_in_the_cache(cluster):
    commands = ['mkdir -p "$PIP_CACHE_DIR"; echo $PIP_INDEX_URL > "$PIP_CACHE_DIR/a"', 'cat "$PIP_CACHE_DIR/a"']
    with ScriptedModel() as server:
        node = cluster.node(
            models={"main": {"base_url": server.url, "model": "any"}},
            workers={"agent": agent(sandbox="strict")},
            env={"PIP_INDEX_URL": "https://me:hunter2@mirror.test/"},
        )
        async with node.client() as client:
            for number, command in enumerate(commands):
                rig = Rig(client, server, f"mark-{number}")
                await rig.run(Reply(calls=[("run_command", {"command": command})]), "Done.\nRESULT: completed")
        assert rig.results == ["exit status 0\nhttps://mirror.test/\n"]
