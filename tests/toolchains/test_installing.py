"""Real package managers install under default settings, from the mirror that the node's account has set up."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from covey_node.workspaces import levels
from covey_node.workspaces.landlock.ruleset import SCOPE_ABI
from tests.checks.parts import acceptance, statuses
from tests.cluster import Cluster, Node
from tests.toolchains.mirror import HOST, URL, Mirror
from tests.worktrees.repos import SANDBOXED_SH, Repo

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

SECRET = "hunter2"
WITH_LOGIN = f"https://me:{SECRET}@{HOST}"
PYTHON = os.path.realpath(sys.executable)
PROJECT = {
    "package.json": '{"name": "p", "version": "1.0.0", "dependencies": {"answer": "1.0.0"}}',
    "Cargo.toml": '[package]\nname = "p"\nversion = "0.1.0"\n[dependencies]\nanswer = "1"\n',
    "src/main.rs": 'extern crate answer; fn main() { assert!(cfg!(set)); println!("{}", answer::NUMBER) }',
    "go.mod": f"module p\ngo 1.21\nrequire {HOST}/answer v1.0.0\n",
    # A library, since a program would have all of Go's runtime compiled.
    "p.go": f'package p\nimport "{HOST}/answer"\nvar _ [42]int = [answer.Number]int{{}}\n',
    ".gitignore": "node_modules\ntarget\n*lock*\ngo.sum\n",
}
_REQUIRE = "node -p 'require(\"answer\")'"
_IMPORT = "-c 'import answer; print(answer.NUMBER)'"
_TMP = "${TMPDIR:-/tmp}"
# Each prints 42 last.
INSTALLS = {
    "npm": f"npm install --no-audit && {_REQUIRE}",
    "pnpm": f"rm -rf node_modules && pnpm install && {_REQUIRE}",
    "yarn": f"rm -rf node_modules && yarn install && {_REQUIRE}",
    "pip": f"{PYTHON} -m venv --without-pip {_TMP}/p && {sys.executable} -m pip --python {_TMP}/p/bin/python install"
    f" answer && {_TMP}/p/bin/python {_IMPORT}",
    "uv": f"uv venv -p {PYTHON} {_TMP}/u && uv pip install -p {_TMP}/u answer && {_TMP}/u/bin/python {_IMPORT}",
    "cargo": "cargo quietly",
    "go": "go build && echo 42",
}


def script(*tools):
    return "\n".join(f'said=$({INSTALLS[tool]}) && [ "${{said%42}}" != "$said" ] || exit' for tool in tools)


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    with Mirror(tmp_path_factory.mktemp("mirror")) as mirror:
        yield mirror
        mirror.shutdown()


@pytest.fixture(scope="module")
def managers():
    folder = Path("/var/tmp/covey-package-managers")
    if not (folder / "node_modules/.bin/yarn").exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, "pnpm@10", "yarn@1"], check=True)
    return folder / "node_modules/.bin"


@pytest.fixture(scope="module", params=["root", "not root", "landlock"])
def node(request, mirror, managers):
    """Its account's home is not in /tmp, so it is read-only in a sandbox, as a real one is."""
    account = Path(tempfile.mkdtemp(dir="/var/tmp"))
    files = {
        ".npmrc": f"registry={URL}/npm/\n//{HOST}/npm/:_authToken={SECRET}\ncafile={mirror.authority}\n",
        ".config/pip/pip.conf": f"[global]\nindex-url = {WITH_LOGIN}/pypi/\n",
        ".config/uv/uv.toml": f'[[index]]\nurl = "{WITH_LOGIN}/pypi/"\ndefault = true\n',
        ".config/go/env": f"GOPROXY={WITH_LOGIN}/go\nGOFLAGS=-mod=mod\nGONOSUMDB={HOST}\n",
        ".cargo/config.toml": f"""[source.crates-io]\nreplace-with = "ours"
            [registries.ours]\nindex = "sparse+{URL}/crates/"\ntoken = "{SECRET}"
            [alias]\nquietly = ["run", "--quiet"]
            [build]\nrustflags = ["--cfg", "set"]\ntarget-dir = "{account}/target"\n""",
        ".cargo/credentials.toml": f'[registries.ours]\ntoken = "{SECRET}"\n',
        ".netrc": f"machine {HOST} login me password {SECRET}\n",
    }
    for name, text in files.items():
        (account / name).parent.mkdir(parents=True, exist_ok=True)
        (account / name).write_text(text)
    (account / "closed").mkdir(mode=0)
    proxy = f"http://me:{SECRET}@127.0.0.1:{mirror.server_port}"
    env = {
        "HOME": str(account),
        # Yarn as root puts the machine's npmrc ahead of the account's.
        "npm_config_cafile": str(mirror.authority),
        "PATH": f"{managers}:{os.environ['PATH']}:{account}/closed/env/bin",
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup")),
        **dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), proxy),
        **dict.fromkeys(
            ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CARGO_HTTP_CAINFO"), str(mirror.authority)
        ),
    }
    if request.param == "landlock":
        if levels.tried_landlock()[0] < SCOPE_ABI:
            pytest.skip("needs the Landlock of Linux 6.12")
        (account / "bin").mkdir()
        (account / "bin/bwrap").symlink_to("/bin/false")
        env["PATH"] = f"{account}/bin:{env['PATH']}"
    moved = {f"XDG_{kind.upper()}_HOME": f"$COVEY_SESSION_DIR/{kind}" for kind in ("config", "data", "state", "cache")}
    workers = {
        "sh": SANDBOXED_SH,
        "moved": SANDBOXED_SH | {"env": moved, "setup": script(*INSTALLS)},
        "coder": SANDBOXED_SH | {"role": "coder"},
    }
    profile = {"name": "all", "setup": script("npm", "pip"), "command": [script("uv", "cargo", "go")]}
    cluster = Cluster(account)
    cluster.nodes.append(
        node := Node(account / ".covey", "a", env, workers=workers, task_acceptance=acceptance(profile))
    )
    if request.param == "not root" and os.geteuid() == 0:
        node.wrapper = ("unshare", "--user", "--map-user=1000", "--map-group=1000")
    elif request.param == "root" and os.geteuid():
        node.wrapper = ("unshare", "--user", "--map-root-user")
    node.start()
    yield node
    cluster.close()
    subprocess.run(["chmod", "-R", "u+rwX", account], check=True)
    shutil.rmtree(account)


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return Repo(tmp_path_factory.mktemp("project") / "p", PROJECT)


async def test_each_installs_in_a_turn_and_then_from_its_cache_in_the_setup_of_an_agent_with_other_xdg_folders(
    node, mirror, repo
):
    async with node.client() as owner:
        for tool in INSTALLS:
            mirror.downloads.clear()
            task = await owner.run("sh", f"{script(tool)}\ngit status --porcelain", **repo.worktree)
            assert (tool, task.state, task.report) == (tool, "completed", ""), task.reason
            assert mirror.downloads
        mirror.downloads.clear()
        task = await owner.run("moved", "true", **repo.worktree)
    assert (task.state, mirror.downloads, mirror.logins) == ("completed", [], []), task.reason
    assert mirror.proxy_logins, "the node logs in to its own proxy"


async def test_checks_install_into_caches_that_they_share_with_each_other_alone(node, mirror, repo):
    async with node.client() as owner:
        for expected in (4, 0):
            mirror.downloads.clear()
            task = await owner.run("coder", f"echo {expected} > note", **repo.worktree)
            assert await statuses(owner, task) == [("accepted", "")], task
            assert (len(set(mirror.downloads)), mirror.logins) == (expected, [])


async def test_what_is_installed_outside_a_project_is_found_for_the_rest_of_the_session(node):
    async with node.client() as owner:
        # Debian's Python refuses any install outside a virtualenv without this.
        pip = f"PIP_BREAK_SYSTEM_PACKAGES=1 {PYTHON} -m pip"
        first = await owner.run("sh", f"npm install -g answer >&2 && {pip} install -q answer")
        assert (first.state, first.reason) == ("completed", "")
        use = f"answer; {PYTHON} {_IMPORT}; true"
        assert (await owner.run("", use, follows=first.task_id)).report == "42\n42\n"
        assert (await owner.run("sh", use)).report == ""


async def test_pytest_runs_with_its_temporary_folders_and_a_pool_of_processes(node):
    test = "def test(tmp_path): import multiprocessing as m; assert m.Pool(1).map(abs, [-1]) == [1]"
    async with node.client() as owner:
        task = await owner.run("sh", f"echo '{test}' > test_it.py; PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest")
    assert task.state == "completed" and "1 passed" in task.report, task.reason


async def test_no_secret_is_in_reach_and_covey_does_not_go_through_the_proxy(node):
    async with node.client() as owner:
        task = await owner.run("sh", f"env | grep {SECRET}; grep -rIls {SECRET} ~; covey task list >&2")
    assert (task.state, task.report) == ("completed", "")
