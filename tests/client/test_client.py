import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from covey import BlockingClient, Client, connection, errors
from covey.credentials import decode_credential, encode_credential
from covey.ids import new_id
from covey.limits import PAGE_CHARS
from tests.app.kit import Gate, Runs, until_held
from tests.cluster import SH, free_address, python_worker


@pytest.fixture(scope="module")
def node(shared_cluster):
    return shared_cluster.node(workers={"sh": SH, "echo": python_worker("echo", concurrency=64)})


@pytest.fixture
def user(node):
    with node.blocking() as owner:
        return owner.add_user(new_id())


@pytest.fixture
async def client(node, user):
    async with node.client(user) as client:
        yield client


async def test_concurrent_calls_share_one_connection_and_each_gets_its_own_answer(node, client):
    tasks = await asyncio.gather(*(client.run("echo", str(n)) for n in range(300)))
    assert [task.report for task in tasks] == [str(n) for n in range(300)]
    port = int(node.listen["api"].split(":")[1])
    assert [c.status for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port] == ["ESTABLISHED"]


async def test_a_client_that_is_closed_while_it_connects_ends_its_stream_in_order(node, user, monkeypatch):
    monkeypatch.setattr(connection, "_GOODBYE_S", 3600)
    async with asyncio.timeout(30), node.client(user) as client:
        asking = asyncio.create_task(client.status())
        for _ in range(2):
            await asyncio.sleep(0)
    with pytest.raises(errors.Unavailable, match="was closed"):
        await asking


async def test_a_repeat_returns_the_same_task_and_other_content_is_a_conflict(client, tmp_path):
    gate, runs = Gate(tmp_path), Runs(tmp_path)
    prompt = f"{runs.note}; {gate.wait}"
    first = await client.send("sh", prompt, task_id="once")
    await until_held(client, "once")
    during = await client.send("sh", prompt, task_id="once")
    gate.open()
    await client.wait("once")
    after = await client.send("sh", prompt, task_id="once")
    assert (during.state, after.state, after.created_at, runs.order()) == (
        *("running", "completed", first.created_at, ["once"]),
    )
    for worker, text, options in (("sh", "other", {}), ("sh@a", prompt, {}), ("sh", prompt, {"timeout_s": 9})):
        with pytest.raises(errors.TaskIdConflict):
            await client.send(worker, text, task_id="once", **options)


async def test_a_generated_id_may_be_given_by_a_unique_prefix_and_a_chosen_one_may_not(client):
    first, _ = await client.run("echo", "1"), await client.run("echo", "2")
    await client.run("echo", "3", task_id="chosen-id")
    assert (await client.get(first.task_id[:15])).report == "1"
    with pytest.raises(errors.AmbiguousId):
        await client.get(first.task_id[:4])
    with pytest.raises(errors.NotFound):
        await client.get("chosen")


async def test_a_list_is_filtered_and_paged_newest_first(client):
    for n in range(5):
        await client.run("echo", "x", task_id=f"t{n}")
    await client.run("sh", "exit 1", task_id="failed")
    pages = [await client.list_tasks(worker="echo", page_size=2)]
    while pages[-1].next_page_token:
        pages.append(await client.list_tasks(worker="echo", page_size=2, page_token=pages[-1].next_page_token))
    assert [[task.task_id for task in page.tasks] for page in pages] == [["t4", "t3"], ["t2", "t1"], ["t0"]]
    assert [task.task_id for task in (await client.list_tasks(states=["failed"])).tasks] == ["failed"]


async def test_one_string_is_not_taken_for_a_list_of_its_letters(client):
    for call in (client.list_tasks(states="failed"), client.watchers.list(states="open")):
        with pytest.raises(TypeError, match="states takes a list"):
            await call


async def test_a_setting_may_be_given_as_a_path(node, tmp_path):
    async with node.client() as owner:
        await owner.configure({"workers.echo.readable": [tmp_path]})
        assert (await owner.settings())["workers"]["echo"]["readable"] == [str(tmp_path)]


async def test_a_report_is_read_in_pages_of_12000_characters_from_any_offset(client):
    text = "".join(f"{n}🐦" for n in range(20_000))
    task = await client.run("echo", text)
    for offset in (0, 1, PAGE_CHARS - 1, PAGE_CHARS, 5 * PAGE_CHARS - 1, len(text) - 1, len(text) + 9):
        page = await client.output_page(task.task_id, offset)
        assert (page.text, page.done) == (text[offset : offset + 12_000], offset + 12_000 >= len(text))


async def test_a_wait_that_times_out_or_is_abandoned_leaves_the_task_running(client, tmp_path):
    gate = Gate(tmp_path)
    task = await client.send("sh", gate.wait)
    with pytest.raises(errors.WaitTimeout):
        await client.wait(task.task_id, timeout_s=0.01)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.wait(task.task_id), 0.01)
    with pytest.raises(errors.WrongState):
        await client.retry(task.task_id)
    gate.open()
    assert (await client.wait(task.task_id)).state == "completed"


async def test_a_queued_task_that_is_cancelled_never_runs_until_it_is_retried(client, tmp_path):
    gate, runs = Gate(tmp_path), Runs(tmp_path)
    await client.send("sh", gate.wait)
    await client.send("sh", runs.note, task_id="second")
    cancelled = await client.cancel("second")
    gate.open()
    await client.run("sh", runs.note, task_id="third")
    await client.retry("second")
    await client.cancel("second", attempt=1)
    assert (cancelled.state, cancelled.cancel_cause) == ("cancelled", "asked")
    assert ((await client.wait("second")).state, runs.order()) == ("completed", ["third", "second"])


async def test_calls_without_an_id_ride_out_a_restart_and_make_one_task_each(node, client):
    await client.status()
    calls = [asyncio.create_task(client.run("echo", str(n))) for n in range(500)]
    await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    await node.restart()
    answered = {task.task_id for task in await asyncio.gather(*calls)}
    assert len(answered) == 500
    assert {task.task_id for task in (await client.list_tasks(page_size=1000)).tasks} == answered


async def test_a_node_that_cannot_be_used_is_a_typed_error(user, tmp_path):
    good = decode_credential(user.credential)
    for options, error in (
        ({"home": tmp_path}, errors.Unavailable),
        ({"credential": user.credential, "address": free_address()}, errors.Unavailable),
        ({"credential": user.credential[:30]}, errors.Unauthenticated),
        ({"credential": encode_credential(good.address, good.ca_certificate, "cvy_wrong")}, errors.Unauthenticated),
    ):
        async with Client(**options, connect_timeout_s=0) as client:
            with pytest.raises(error):
                await client.status()


def test_each_code_has_one_class_that_survives_the_wire():
    classes = [kind for kind in vars(errors).values() if inspect.isclass(kind) and issubclass(kind, errors.CoveyError)]
    assert len({kind.code for kind in classes}) == len(classes)
    for kind in classes:
        back = errors.CoveyError.from_refusal(kind("said", limit="x").to_refusal())
        assert (type(back), back.message, back.details) == (kind, "said", {"limit": "x"})


def test_a_callers_own_subclass_does_not_take_over_its_code():
    class Mine(errors.NotFound):
        pass

    assert type(errors.CoveyError.from_refusal(Mine("said").to_refusal())) is errors.NotFound


def test_the_blocking_client_and_its_parts_have_just_what_the_async_ones_have():
    def names(thing):
        return [name for name in dir(thing) if not name.startswith("_")]

    client, blocking = Client(), BlockingClient()
    assert names(blocking) == names(client)
    assert inspect.signature(BlockingClient) == inspect.signature(Client)
    for name in names(client):
        ours, twin = getattr(client, name), getattr(blocking, name)
        if callable(ours):
            assert inspect.signature(twin).parameters == inspect.signature(ours).parameters
        else:
            assert names(twin) == names(ours)


def test_threads_share_a_blocking_client_that_finds_its_node_in_the_environment(user, monkeypatch):
    monkeypatch.setenv("COVEY_CREDENTIAL", user.credential)
    with BlockingClient() as client, ThreadPoolExecutor(8) as threads:
        tasks = list(threads.map(lambda n: client.run("echo", str(n)), range(40)))
        assert [(task.user, task.report) for task in tasks] == [(user.name, str(n)) for n in range(40)]
        assert list(client.follow(tasks[7].task_id)) == ["7"]
        with pytest.raises(errors.NotFound):
            client.get("unknown")
