import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from apprise.plugins.discord import NotifyDiscord

from covey import errors
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest
from covey_node.watchers import notifications
from covey_node.watchers.delivery import BACKOFF
from tests.clock import DAY, HOUR
from tests.cluster import until


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        self.send_response(500 if self.path in self.server.down else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.posts, server.down, server.url = [], set(), f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


async def until_targets(client, *, sent=0, pending=0, failed=0):
    async def holds():
        newest = (await client.watchers.notifications(page_size=1)).notifications
        return [(n.targets_sent, n.targets_pending, n.targets_failed) for n in newest] == [(sent, pending, failed)]

    await until(client, holds)


async def until_tries(bench, tries):
    async def holds():
        return bench.core.store.reader.one("SELECT max(tries) FROM deliveries") == (tries,)

    await until(bench.covey, holds)


async def test_each_user_is_notified_at_their_own_targets(bench, hook):
    targets = {"owner": [f"{hook.url}/owner"], "alice": [f"{hook.url}/alice"]}
    covey = await bench.start(watchers={"notify": targets})
    async with bench.node.client(await covey.add_user("alice")) as alice:
        await alice.run("w", "fail", task_id="hers")
        await until_targets(alice, sent=1)
        watcher = await alice.watchers.get("hers")
    ((path, post),) = hook.posts
    assert (path, post["title"]) == ("/alice", "Covey on a: Task hers failed")
    assert "it broke" in post["message"]
    assert f"covey watcher done {watcher.id}" in post["message"]


async def test_only_the_target_that_failed_is_tried_again_also_after_a_restart(bench, hook, caplog):
    hook.down.add("/secret")
    covey = await bench.start(watchers={"notify": {"owner": [f"{hook.url}/good", f"{hook.url}/secret"]}})
    await covey.run("w", "fail")
    await until(covey, lambda: bench.core.store.scan(lambda db: db.column("SELECT tries FROM deliveries") == [1, 1]))
    hook.down.clear()
    await until_targets(await bench.restart(down_s=BACKOFF.steps_s[0]), sent=2)
    assert sorted(path for path, _ in hook.posts) == ["/good", "/secret", "/secret"]
    assert "Notifying owner by json failed" in caplog.text
    assert "secret" not in caplog.text


async def test_a_dead_target_is_given_up_after_seven_tries_and_the_notification_stays(bench, hook):
    hook.down.add("/dead")
    covey = await bench.start(watchers={"notify": {"owner": [f"{hook.url}/dead"]}})
    await covey.run("w", "fail", task_id="t")
    for tries, delay_s in enumerate(BACKOFF.steps_s, 1):
        await until_tries(bench, tries)
        await bench.advance(delay_s)
    await until_targets(covey, failed=1)
    await bench.advance(DAY)
    assert (len(hook.posts), len((await covey.status()).notifications)) == (7, 1)


async def test_a_url_that_apprise_cannot_use_is_logged_and_one_that_is_no_url_is_refused_unquoted(bench, caplog):
    covey = await bench.start(watchers={"notify": {"owner": ["nosuchservice://x"]}})
    await covey.run("w", "fail")
    await until_tries(bench, 1)
    assert "apprise cannot use this URL" in caplog.text
    caplog.clear()
    with pytest.raises(errors.InvalidSettings, match="must be an apprise URL") as refusal:
        await covey.configure({"watchers.notify.owner": ["example.com/secret"]})
    assert "secret" not in refusal.value.message


async def test_a_target_that_is_removed_is_no_longer_pending(bench, hook):
    hook.down.add("/dead")
    covey = await bench.start(watchers={"notify": {"owner": [f"{hook.url}/dead"]}})
    await covey.run("w", "fail")
    await until_tries(bench, 1)
    await covey.configure({"watchers.notify.owner": []})
    await until_targets(covey, failed=1)


async def test_a_flood_goes_out_as_one_message_and_only_the_newest_are_kept(bench, hook, monkeypatch):
    monkeypatch.setattr(notifications, "MAX_NOTIFICATIONS", 30)
    covey = await bench.start(watchers={"notify": {"owner@a": [f"{hook.url}/owner"]}})
    tasks = [PlannedTask(task_id=f"t{n}", spec=TaskSpec(worker="rook", prompt="hold")) for n in range(40)]
    await covey.send_plan(SendPlanRequest(plan_id="p", tasks=tasks))
    await bench.advance(2 * HOUR)
    await until_targets(covey, sent=1)
    ((_, post),) = hook.posts
    assert (post["title"], len(await bench.told())) == ("Covey on a: 30 things need you", 30)
    assert post["message"].endswith("And 10 more: covey watcher notifications")


async def test_a_flood_reaches_discord_within_its_limit_and_pings_no_one(bench, hook, monkeypatch):
    monkeypatch.setattr(NotifyDiscord, "notify_url", hook.url.replace("json", "http"))
    covey = await bench.start(watchers={"notify": {"owner": [f"discord://{'1' * 24}/{'t' * 64}"]}})
    spec = TaskSpec(worker="rook", prompt="hold")
    tasks = [PlannedTask(task_id=f"t{n}@everyone", spec=spec) for n in range(20)]
    await covey.send_plan(SendPlanRequest(plan_id="p", tasks=tasks))
    await bench.advance(2 * HOUR)
    await until_targets(covey, sent=1)
    ((_, post),) = hook.posts
    text = post["content"]
    assert len(text) <= 2000 and "everyone" in text and "@everyone" not in text
    assert f"And {20 - text.count('covey watcher done')} more: covey watcher notifications" in text
