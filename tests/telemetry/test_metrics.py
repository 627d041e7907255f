"""The probes and the metrics."""

import asyncio
import re
import resource
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from covey_node.app.node import running
from covey_node.clock import Clock
from covey_node.home import Home
from tests.cluster import Node, python_worker, until_linked, until_task
from tests.http.web import Web, with_http

WORKERS = {"script": python_worker("script", concurrency=1)}
SPEND = """
def spend(task):
    task.usage.input_tokens += 30
    task.usage.output_tokens += 4
await turn.output.update(spend)
return "spent"
"""


async def scrape(web):
    answer = await web.get("/metrics")
    assert answer.status == 200
    samples = [sample for family in text_string_to_metric_families(answer.text) for sample in family.samples]
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}


async def test_the_metrics_count_work_and_follow_a_peer(cluster):
    a, b = cluster.mesh(a=with_http(workers=WORKERS), b={"workers": WORKERS})
    web = Web(a)
    async with a.client() as covey:
        await covey.run("script@a", SPEND, task_id="secret-1")
        await covey.run("script@a", "raise ValueError('secret')", task_id="secret-2")
        await covey.run("script@b", "return 'RESULT: blocked'")
        for task_id in ("secret-3", "secret-4"):
            await covey.send("script@a", "await asyncio.Event().wait()", task_id=task_id)
        await until_task(covey, "secret-3", "running")
        seen = await scrape(web)
        assert {
            "covey_tasks running": 1,
            "covey_tasks queued": 1,
            "covey_tasks_accepted_total": 5,
            "covey_tasks_ended_total completed": 2,
            "covey_tasks_ended_total failed": 1,
            "covey_task_outcomes_total completed": 1,
            "covey_task_outcomes_total blocked": 1,
            "covey_queue_wait_seconds_count": 3,
            "covey_turn_seconds_count": 2,
            "covey_turn_seconds_bucket +Inf": 2,
            "covey_tokens_total input": 30,
            "covey_tokens_total output": 4,
            "covey_watchers open": 2,
            "covey_watchers escalated": 1,
            "covey_peer_connected b": 1,
            "covey_outbox_depth b": 0,
            "covey_outbox_age_seconds b": 0,
        }.items() <= seen.items()
        assert min(seen["covey_commit_seconds_sum"], seen["covey_turn_seconds_sum"]) > 0

        b.kill()
        await until_linked(covey, "b", connected=False)
        await covey.send("script@b", "return 'later'")
    seen = await scrape(web)
    assert (seen["covey_peer_connected b"], seen["covey_outbox_depth b"]) == (0, 1)
    assert 0 < seen["covey_outbox_age_seconds b"] < 120
    assert not [name for name in seen if re.search(r"secret|owner|(?<!de)script", name)]


@pytest.fixture(scope="module")
def node(shared_cluster):
    return shared_cluster.node(**with_http(workers=WORKERS))


async def test_the_metrics_take_an_admins_token_unless_a_setting_opens_them(node):
    owner, nobody = Web(node), Web(node, "")
    user = Web(node, (await owner.post("/v1/AddUser", {"name": "plain"})).ok["token"])
    assert [(await web.get("/metrics")).status for web in (nobody, user, owner)] == [401, 403, 200]
    await owner.post("/v1/EditSettings", {"edits": [{"key": "telemetry.open_metrics", "text": "true"}]})
    assert "covey_tasks queued" in await scrape(nobody)


async def test_a_node_that_cannot_store_is_alive_but_not_ready(node):
    owner, nobody = Web(node), Web(node, "")
    node.may_err = True
    assert [(await nobody.get(path)).status for path in ("/healthz", "/readyz")] == [200, 200]
    limits = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    assert (await owner.post("/task", {"agentId": "script", "message": "pass"})).refusal == (507, "storage_failed")
    assert (await nobody.get("/readyz")).refusal == (503, "storage_failed")
    assert (await nobody.get("/healthz")).status == 200
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, limits)
    await owner.send("script", "return 'stored'", wait=True)
    assert (await nobody.get("/readyz")).status == 200


async def test_a_node_that_is_draining_is_not_ready_and_says_when_to_come_back(node):
    web = Web(node)
    assert (await web.post("/v1/Drain")).status == 200
    assert (await web.get("/readyz")).refusal == (503, "draining")
    refused = await web.post("/task", {"agentId": "script", "message": "pass"})
    assert (refused.status, refused.headers["Retry-After"]) == (503, refused.json["retry_after_s"])
    assert (await web.post("/v1/Drain", {"undo": True})).status == 200
    assert (await web.get("/readyz")).status == 200


async def test_a_node_that_is_stopping_is_alive_but_not_ready(node):
    web = Web(node, "")
    async with node.client() as covey:
        await covey.send("script", "await asyncio.Event().wait()", task_id="holding")
        await until_task(covey, "holding", "running")
    node.process.send_signal(signal.SIGTERM)
    async with asyncio.timeout(60):
        while (answer := await web.get("/readyz")).status == 200:
            pass
    assert answer.refusal == (503, "shutting_down")
    assert (await web.get("/healthz")).status == 200


async def test_a_scrape_does_no_more_work_for_the_tasks_that_have_ended(tmp_path):
    node = Node(tmp_path / "a", "a", **with_http(workers=WORKERS))
    async with running(Home(node.home), Clock(), asyncio.Event()) as core:
        web, steps = Web(node), []
        await web.send("script", "return 'done'", wait=True)
        await core.store.scan(
            lambda db: db.execute("SELECT 1").connection.set_progress_handler(lambda: steps.append(1), 1)
        )

        async def steps_of_a_scrape():
            steps.clear()
            await scrape(web)
            return len(steps)

        def multiply(tx):
            numbers = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 2000)"
            for table, keys in (("tasks", ("seq", "task_id")), ("watchers", ("task",))):
                columns = tx.column("SELECT name FROM pragma_table_info(?)", table)
                copied = ", ".join("i" if column in keys else column for column in columns)
                tx.run(f"{numbers} INSERT INTO {table} SELECT {copied} FROM {table}, n")
                assert tx.one(f"SELECT count(*) FROM {table}") == (2000,)

        few = await steps_of_a_scrape()
        await core.store.write(multiply)
        assert 0 < await steps_of_a_scrape() <= few
