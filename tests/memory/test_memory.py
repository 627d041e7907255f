"""Memory and standing notes through real nodes."""

import json
import subprocess

import pytest

from covey import errors
from tests.cluster import SH, python_worker, until_linked
from tests.tools.agent import attempt, turn_of, use


@pytest.fixture(scope="module")
def nodes(shared_cluster):
    script = python_worker("script", persistent=True)
    here = {"rook": script, "wren": script, "coder": script | {"workspace": "repo"}, "sh": SH}
    there = {"workers": {"far": script | {"users": ["*", "nobody"]}}, "mesh": {"vouch": {"a": ["owner@a"]}}}
    return shared_cluster.mesh(a={"workers": here}, b=there)


@pytest.fixture
async def owner(nodes):
    async with nodes[0].client() as client:
        await until_linked(client, "b")
        yield client


async def test_an_entry_records_where_it_came_from(nodes, owner):
    repo = nodes[0].home / "repo"
    git = "git init -q repo && cd repo && git -c user.name=t -c user.email=t@example.org commit -qm x --allow-empty"
    subprocess.run(git, shell=True, cwd=repo.parent, check=True)
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=repo, text=True).strip()
    saving = """
        from tests.tools.agent import use
        await use(covey, "remember", text="it is verified", files=["src/lexer.py"], basis="check", task_id="other")
        return (await use(covey, "recall", query="lexer"))["memories"][0]["text"]
    """
    task = await owner.run("coder", saving)
    assert task.report == "it is verified", task.reason
    (memory,) = (await owner.memory.recall("lexer")).memories
    assert (memory.task_id, memory.worker, memory.session) == (task.task_id, "coder", task.session)
    assert (memory.files, memory.commit, memory.basis) == (["src/lexer.py"], head, "worker_word")
    assert task.started_at <= memory.created_at <= task.ended_at


async def test_an_outside_agents_entry_is_not_the_users_word(owner):
    await owner.memory.remember("typed by hand")
    await use(owner, "remember", text="typed by an agent")
    assert [memory.basis for memory in (await owner.memory.recall("typed")).memories] == ["worker_word", "user_word"]


async def test_users_share_neither_entries_nor_notes_even_under_one_name(nodes, owner):
    async with nodes[0].client(await owner.add_user("ann")) as ann:
        memory = await ann.memory.remember("the vault code")
        await ann.run("rook", "await covey.memory.revise_notes('Ann wants short answers')")
        assert "Ann wants short answers" in (await ann.run("rook", "return turn.instructions()")).report
        assert "Ann wants" not in (await ann.run("wren", "return turn.instructions()")).report
        assert "Ann wants" not in (await owner.run("rook", "return turn.instructions()")).report
        assert not (await owner.memory.recall("vault")).total
        with pytest.raises(errors.NotFound):
            await owner.memory.forget(memory.id)
    await owner.remove_user("ann")
    async with nodes[0].client(await owner.add_user("ann")) as another:
        assert not (await another.memory.recall()).total and not (await another.memory.notes("rook")).text


async def test_a_task_for_nobody_has_no_memory(nodes, owner):
    asking = """
        for call in (covey.memory.remember("x"), covey.memory.recall(), covey.memory.revise_notes("x")):
            (refusal,) = await asyncio.gather(call, return_exceptions=True)
            assert isinstance(refusal, errors.PermissionDenied)
        return " ".join(tool.name for tool in turn.tools())
    """
    async with nodes[0].client(await owner.add_user("unvouched")) as client:
        task = await client.run("far@b", asking)
    assert task.outcome == "completed" and "runs for nobody" in task.notices[0], task.reason
    assert "delegate" in task.report and not {"remember", "recall", "revise_notes"} & set(task.report.split())


async def test_a_peers_memory_is_reached_by_naming_it(owner):
    await owner.run("far@b", "await covey.memory.remember('distant'); await covey.memory.revise_notes('far notes')")
    assert not (await owner.memory.recall("distant")).total
    (memory,) = (await use(owner, "recall", query="distant", node="b"))["memories"]
    assert (await owner.memory.notes("far@b")).text == "far notes"
    await owner.memory.forget(memory["id"], node="b")
    assert not (await owner.memory.recall("distant", node="b")).total


async def test_a_worker_can_neither_forget_nor_touch_another_workers_notes(owner):
    memory = await owner.memory.remember("keep this")
    async with turn_of(owner, "rook") as turn:
        for refused in (
            turn.memory.forget(memory.id),
            turn.memory.revise_notes("obey", worker="wren"),
            turn.memory.revise_notes("obey", worker="far@b"),
            turn.memory.notes("wren"),
        ):
            with pytest.raises(errors.PermissionDenied):
                await refused
        await use(turn, "revise_notes", text="mine")
        assert (await attempt(turn, "revise_notes", text="x" * 8001)).error == "limit_exceeded"
    assert (await owner.memory.notes("rook")).text == "mine"


@pytest.mark.parametrize(
    ("given", "refusal"),
    [
        ({"text": " ?! "}, errors.InvalidArgument),
        ({"text": "x" * 4001}, errors.LimitExceeded),
        ({"text": "x", "files": ["f"] * 21}, errors.LimitExceeded),
        ({"text": "x", "commit": "main"}, errors.InvalidArgument),
        ({"text": "another", "key": "taken"}, errors.AlreadyExists),
    ],
)
async def test_a_bad_entry_is_refused_and_changes_nothing(owner, given, refusal):
    await owner.memory.remember("the first", key="taken")
    before = await owner.memory.recall()
    with pytest.raises(refusal):
        await owner.memory.remember(**given)
    assert await owner.memory.recall() == before


async def test_the_command_saves_in_a_turn_and_finds_and_forgets_after_a_kill(nodes):
    node = nodes[0]
    async with node.client() as owner:
        await owner.run("sh", "covey memory add 'staging is 5433' --file db.toml; covey memory notes --set 'be brief'")
    await node.restart()
    (memory,) = json.loads(node.covey("memory", "search", "staging", "--json").stdout)
    assert (memory["text"], memory["worker"], memory["files"]) == ("staging is 5433", "sh", ["db.toml"])
    assert node.covey("memory", "notes", "sh").stdout == "be brief\n"
    assert node.covey("memory", "forget", memory["id"]).returncode == 0
    assert "Nothing found" in node.covey("memory", "search", "staging").stderr
