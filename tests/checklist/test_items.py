import asyncio
import contextlib
import itertools
import json

import pytest

from covey import Client, errors
from tests.cluster import python_worker, until, until_linked

NODE = {"workers": {"py": python_worker("script", concurrency=64)}}
_names = (f"user{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    return shared_cluster.mesh(a=NODE, b=NODE, c=NODE)


@pytest.fixture
async def on(mesh):
    """One new user's clients: in person at their home, a, and as running turns of theirs on b and c."""
    async with mesh[0].client() as owner, contextlib.AsyncExitStack() as stack:
        clients = {"a": await stack.enter_async_context(mesh[0].client(await owner.add_user(next(_names))))}
        for node in "bc":
            turn = await clients["a"].send(f"py@{node}", "await turn.write(turn.credential)\nawait asyncio.Future()")
            credential = await anext(clients["a"].follow(turn.task_id))
            clients[node] = await stack.enter_async_context(Client(credential=credential))
        yield clients


async def test_32_claimants_on_three_nodes_have_one_winner_in_each_of_100_rounds(on):
    clients = list(on.values())
    for round in range(100):
        item = await clients[round % 3].items.add(f"round {round}")
        claims = [clients[(n + round) % 3].items.claim(item.id, f"w{n}") for n in range(32)]
        results = await asyncio.gather(*claims, return_exceptions=True)
        [won] = [result for result in results if not isinstance(result, Exception)]
        lost = [result.details["owner"] for result in results if isinstance(result, errors.TaskAlreadyClaimed)]
        assert lost == [won.owner] * 31
        assert won.revision == 2 and await clients[1].items.claim(item.id, won.owner) == won


async def test_claim_next_hands_out_each_item_of_the_mesh_once_oldest_first(on):
    ids = [(await on["bca"[n % 3]].items.add(f"item {n}")).id for n in range(14)]
    assert [(await on["a"].items.claim_next("first")).id for _ in range(2)] == ids[:2]
    claims = [on["abc"[n % 3]].items.claim_next(f"w{n}") for n in range(15)]
    results = await asyncio.gather(*claims, return_exceptions=True)
    assert sorted(r.id for r in results if not isinstance(r, errors.NotFound)) == sorted(ids[2:])
    first = await on["c"].items.list(page_size=9)
    rest = await on["c"].items.list(page_size=9, page_token=first.next_page_token)
    assert [item.id for item in [*first.items, *rest.items]] == ids and not rest.next_page_token


async def test_an_update_transfers_and_may_name_its_revision(on):
    item = await on["b"].items.claim((await on["a"].items.add("review")).id, "rook", lease_s=3600)
    moved = await on["c"].items.update(item.id, owner="wren", expected_revision=item.revision)
    assert (moved.owner, moved.revision, moved.lease_expires_at) == ("wren", 3, 0)
    with pytest.raises(errors.RevisionConflict):
        await on["b"].items.update(item.id, status="done", expected_revision=item.revision)
    assert await on["a"].items.get(item.id) == moved
    await on["a"].items.update(item.id, owner="", status="done")
    with pytest.raises(errors.WrongState):
        await on["a"].items.claim(item.id, "rook")


async def test_a_lease_that_runs_out_frees_the_item(on):
    item = await on["b"].items.claim((await on["a"].items.add("brief")).id, "rook", lease_s=0.05)

    async def freed():
        return (await on["a"].items.list(free=True)).items

    assert [(free.id, free.status) for free in await until(on["a"], freed)] == [(item.id, "open")]
    assert (await on["c"].items.claim(item.id, "wren")).owner == "wren"


async def test_an_item_shows_the_state_of_its_task_and_adding_can_be_repeated(on):
    await on["a"].run("py@b", "return 'RESULT: partial'", task_id="job")
    item = await on["a"].items.add("the job", task_id="job", key="mine")
    assert (item.id, item.task_state, item.task_outcome) == ("mine@a", "completed", "partial")
    assert await on["a"].items.add("the job", task_id="job", key="mine") == item
    with pytest.raises(errors.AlreadyExists):
        await on["a"].items.add("another", key="mine")


async def test_another_users_item_does_not_exist_and_the_owners_turn_on_a_peer_can_claim(on, mesh):
    async with mesh[0].client() as owner:
        item = await owner.items.add("private")
        for client in on.values():
            assert not (await client.items.list()).items
            with pytest.raises(errors.NotFound):
                await client.items.claim(item.id, "thief")
        claimed = await owner.run("py@b", f"return (await covey.items.claim({item.id!r}, 'py@b')).owner")
        assert claimed.report == "py@b"


def test_the_command_names_the_owner_to_the_loser(mesh):
    item_id = mesh[1].covey("item", "add", "by hand").stdout.strip()
    assert json.loads(mesh[1].covey("item", "claim", item_id, "--owner", "rook", "--json").stdout)["owner"] == "rook"
    lost = mesh[1].covey("item", "claim", item_id, "--owner", "wren")
    assert lost.returncode == 1 and "task_already_claimed" in lost.stderr and "rook" in lost.stderr
    assert "by hand" in mesh[1].covey("item", "list").stdout


async def test_while_its_home_is_down_a_claim_is_unavailable_and_an_owner_survives_the_kill(on, mesh):
    item = await on["a"].items.claim((await on["c"].items.add("far")).id, "rook")
    mesh[2].kill()
    await until_linked(on["a"], "c", connected=False)
    for claim in (on["a"].items.claim(item.id, "wren"), on["a"].items.claim_next("wren")):
        with pytest.raises(errors.Unavailable):
            await claim
    assert (await on["a"].items.list()).unreachable == ["c"]
    await mesh[2].restart()
    await until_linked(on["a"], "c")
    assert await on["a"].items.get(item.id) == item
    await until_linked(on["b"], "c")
