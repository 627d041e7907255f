"""A laptop hands a plan over and goes down, among nodes in network namespaces. It needs root."""

import asyncio
import contextlib
import json

import pytest

from tests.chaos.hosts import Host, eventually
from tests.chaos.network import namespaces
from tests.handover.kit import stored, until_passed
from tests.landing.kit import AUTHOR, App, work

pytestmark = pytest.mark.system

NAMES = [f"t{number}" for number in range(10)]


def backlog():
    """Two chains, each of which goes back and forth between two nodes."""
    for number, name in enumerate(NAMES):
        after = NAMES[max(number - 2, 0) : max(number - 1, 0)]
        script = f"cat {' '.join(after)} /dev/null >{name} && echo {name} >>{name}"
        yield {"id": name, "worker": f"author@{'ac'[number // 2 % 2]}", "after": after, "prompt": work(script, name)}


def test_a_plan_of_ten_tasks_lands_while_its_sender_is_down(tmp_path):
    app, file = App(tmp_path / "app"), tmp_path / "backlog.json"
    file.write_text(json.dumps(list(backlog())))
    with namespaces() as network, contextlib.ExitStack() as stack:
        origin, laptop, third = hosts = [Host(network, tmp_path, name, workers={"author": AUTHOR}) for name in "abc"]
        for host in hosts:
            stack.callback(host.kill)
            host.launch()
        for host in hosts:
            host.await_ready()
        for host in (laptop, third):
            host.ask("peer", "join", origin.ask("peer", "invite")["invite"])
        origin.ask("worker", "pause", "author")
        send = ("plan", "send", file, "--land")
        assert len(laptop.ask(*send, "--origin", "a", cwd=app.path)["added"]) == 10
        laptop.kill()
        network.drop("lid", routes := [("a", "b"), ("c", "b"), ("b", "a"), ("b", "c")])
        assert stored(origin, "SELECT DISTINCT state FROM tasks") == [("queued",)]

        origin.ask("worker", "resume", "author")
        asyncio.run(until_passed(origin, 10))
        assert app.files() == set()
        app.commit({"mine": ""})

        network.mend("lid", routes)
        laptop.start()
        eventually(lambda: len(app.files()) == 11)
        assert laptop.ask("plan", "wait", "backlog")["landings"] == {"landed": 10}
        assert not laptop.ask(*send, cwd=app.path).get("added")
    assert sorted(app.git("log", "--format=%s").split()) == ["change", "change", *NAMES]
    assert (app.path / "t9").read_text().split() == NAMES[1::2] and app.git("branch") == "* main"
    assert not [host.log() for host in hosts if " ERROR " in host.log()]
