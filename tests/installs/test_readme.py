"""The README's two machines, by its own commands: a plain install and the real Claude Code, with a scripted model."""

import ctypes
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from covey_node.workers.presets import PRESETS
from tests.cluster import ROOT
from tests.deploy.network import Network
from tests.presets.programs import AGENTS, done, installed_path, is_work, side_answer
from tests.scripted_model import ScriptedModel
from tests.test_docs import blocks
from tests.worktrees.repos import Repo

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

CLAUDE, TOKEN = AGENTS["claude"], "the-owners-login"
# With nothing to install, since these machines reach no registry.
APP = {
    "package.json": json.dumps({"scripts": {"test": "node --test"}}),
    "parser.txt": "broken\n",
    "parser.test.js": 'require("node:test")("it has text", () => require("node:fs").readFileSync("parser.txt"));\n',
}
ACCOUNTS = {"root": (), "not root": ("unshare", "--user", "--map-user=1000", "--map-group=1000")}


class Machine:
    """A network namespace, with a home and no variables but those of a new shell."""

    def __init__(self, network, home, path, account):
        self.host, self.home, self._hosts_file = network.host(), home, network.hosts_file
        self.env = {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8"}
        self._account = account
        home.mkdir()

    def type(self, script):
        mounting = ["unshare", "--mount", "sh", "-ec", f'mount --bind {self._hosts_file} /etc/hosts; exec "$@"', "-"]
        shell = [*mounting, *self._account, "sh", "-ec", script]
        ran = subprocess.run([*self.host.enter, *shell], cwd=self.home, env=self.env, capture_output=True, text=True)
        assert not ran.returncode, ran.stdout + ran.stderr
        return ran.stdout

    def stop(self):
        """As root, since each script of another account has a user namespace of its own, and cannot see the node's."""
        subprocess.run(["covey", "stop"], env=self.env, capture_output=True)

    def model(self):
        """On its loopback. A thread enters the namespace alone, and leaves its sockets and threads there."""

        def inside():
            with open(f"/run/netns/{self.host.namespace}") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return ScriptedModel(default=side_answer)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()


@pytest.fixture(params=ACCOUNTS)
def machines(request, plain_install, tmp_path):
    network, made = Network(tmp_path), []
    try:
        path = f"{plain_install.programs}:{installed_path()}"
        made += [Machine(network, tmp_path / name, path, ACCOUNTS[request.param]) for name in "ab"]
        network.name("big.example.net", made[0].host.address)
        yield made
    finally:
        for machine in made:
            machine.stop()
        network.close()


def about_the_parser(request):
    return is_work(request) and "the parser" in request.text


def test_a_task_goes_from_the_laptop_to_claude_code_and_lands(machines):
    big, laptop = machines
    (commands,) = [block for block in blocks(ROOT / "README.md", "sh") if "peer invite" in block]
    on_big, on_laptop = commands.split("# On the laptop")
    # These machines reach no registry, and `installed_path` has run this line where one can be reached.
    on_big, installs = re.subn(rf"(?m)^npm install -g {PRESETS['claude'].package}@latest\b.*", "", on_big)
    assert installs == 1

    login = {"accessToken": TOKEN, "refreshToken": "r", "expiresAt": int(time.time() + 28_800) * 1000}
    (big.home / ".claude").mkdir()
    (big.home / ".claude/.credentials.json").write_text(
        json.dumps({"claudeAiOauth": login | {"scopes": ["user:inference"]}})
    )
    repo = Repo(laptop.home / "src/app", APP)
    repo.git("config", "user.name", "test")
    repo.git("config", "user.email", "test@example.com")
    with big.model() as model:
        big.env["ANTHROPIC_BASE_URL"] = model.root_url
        model.script(
            CLAUDE.shell("echo fixed > parser.txt"), done("The parser is fixed."), done(), when=about_the_parser
        )
        invite = max(big.type(on_big).split(), key=len)
        assert "fail" not in {check["result"] for check in json.loads(big.type("covey doctor --json"))["checks"]}
        printed = laptop.type("#" + on_laptop.replace("INVITE", invite))
        (program,) = blocks(ROOT / "README.md", "python")
        (laptop.home / "review.py").write_text(program)
        reviews = [laptop.type("cd src/app && python ~/review.py") for _ in range(2)]

    (task, _) = sorted(json.loads(laptop.type("covey task list --json")), key=lambda task: task["created_at"])
    assert (task["outcome"], task["node"]) == ("completed", "big") and "The parser is fixed." in printed
    assert task["verification"]["label"] == "verified"
    assert repo.git("log", "--format=%s", "main").splitlines() == ["The parser is fixed.", "Add checks", "change"]
    assert (repo.path / "parser.txt").read_text() == "fixed\n"
    assert reviews[0] == reviews[1] and reviews[0].startswith("completed ")
    assert [request.headers["authorization"] for request in model.asked(about_the_parser)] == [f"Bearer {TOKEN}"] * 3
