"""Real agents whose provider answers as it does at a usage limit, and to a login that is no longer good."""

import subprocess
import time

import pytest

from covey_node.workers.turn import GO_ON_AFTER_SETBACK
from tests.cluster import clean_environment
from tests.presets.programs import AGENTS, done, side_answer
from tests.presets.site import Site
from tests.scripted_model import Error

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

LOGGED_OUT = Error(401, "Invalid authentication credentials", type="authentication_error")
_UNTIL_REASON = """
import sys
from covey import BlockingClient
home, task_id, words = sys.argv[1:]
with BlockingClient(home=home) as client:
    revision = client.wait_for_change("")
    while words not in (task := client.get(task_id)).reason:
        assert not task.ended_at, task
        revision = client.wait_for_change(revision)
"""


def at_its_limit(name, ends_at):
    if name == "codex":
        plan = {"plan_type": "plus", "resets_at": ends_at}
        return Error(429, "The usage limit has been reached", type="usage_limit_reached", more=plan)
    window = {"status": "rejected", "reset": ends_at, "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{key}": value for key, value in window.items()}
    return Error(429, "This request would exceed your account's rate limit.", type="rate_limit_error", headers=headers)


def waiting(site, task_id, words):
    """The task, once its reason has these words. A client of this process would be outside the namespace."""
    argv = [site.install.python, "-c", _UNTIL_REASON, site.laptop.home, task_id, words]
    site.inside(subprocess.run, argv, env=clean_environment(), check=True)
    return site.covey("task", "show", task_id)


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_work_outlasts_a_lost_login_and_a_usage_limit_and_nothing_is_done_twice(name, plain_install, tmp_path):
    agent, site = AGENTS[name], Site(tmp_path, plain_install)
    ends_at = int(time.time() + 7200) // 60 * 60
    variables, own = agent.variables(site.model), agent.worker_variables(site.model)
    if name == "claude":
        # Only a subscription has such a limit.
        variables["CLAUDE_CODE_OAUTH_TOKEN"] = variables.pop("ANTHROPIC_API_KEY")

    def use_up(request):
        site.model.default = at_its_limit(name, ends_at)
        return agent.shell("echo once >>log; echo $((6 * 7))herons")

    try:
        site.start(variables | {"TZ": "Asia/Tokyo"})
        site.add_worker("coder", agent, "--permissions=allow", f"--workspace={tmp_path / 'work'}", variables=own)
        site.model.default = LOGGED_OUT
        site.covey("task", "send", "coder@big", "Feed the heron.", "--id=fed")
        task = waiting(site, "fed", "it is not logged in")
        assert (task["turns"], task["report"]) == (0, "")

        site.model.default = side_answer
        site.script("heron", use_up)
        site.covey("worker", "resume", "coder", on=site.big)
        assert waiting(site, "fed", "its usage limit")["turns"] == 1
        (worker,) = site.covey("worker", "list")
        assert (worker["paused"], worker["lapse"]["until"]) == (True, ends_at)

        site.model.default = side_answer
        site.script("heron", done())
        site.covey("worker", "resume", "coder", on=site.big)
        task = site.covey("task", "wait", "fed")
    finally:
        site.close()
    assert (task["outcome"], task["attempt"], task["summary"]) == ("completed", 1, "Done."), task
    last = site.asked("heron")[-1].text
    assert (tmp_path / "work/log").read_text() == "once\n" and "42herons" in last and GO_ON_AFTER_SETBACK in last
