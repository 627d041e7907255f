"""What turns, checks and orders get of the node's account, and what they keep from each other."""

import os
import shutil
import tempfile
import tomllib
import venv
from pathlib import Path

import pytest

from covey_node.workspaces.network.gateway import PROXY_PORT
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.checks.parts import acceptance, coder, statuses
from tests.orders import kit
from tests.worktrees.repos import SANDBOXED_SH, Repo

pytestmark = pytest.mark.skipif(bubblewrap_fault() is not None, reason="needs bubblewrap")

FILES = {
    ".gitconfig": "[user]\nname = Zoe\n[commit]\ngpgsign = true\n[tag]\ngpgsign = true\n[include]\npath = .more\n",
    ".more": "[user]\nemail = zoe@example.com\n[github]\ntoken = hunter2\n",
    ".config/git/config": "[alias]\nwho = log -1 --format='%an %ae'\n",
    ".config/uv/uv.toml": "index-url = 'https://me:hunter2@not toml",
    ".npmrc": "\ufeff_authToken=hunter2\r\nregistry=https://npm.test/\r\n",
    ".rustup/toolchains/stable/version": "1\n",
    ".rustup/settings.toml": 'default_toolchain = "stable"\nauto_self_update = "enable"\n',
}
MOVED = {"XDG_CONFIG_HOME": "$COVEY_SESSION_DIR/config", "XDG_CACHE_HOME": "$COVEY_SESSION_DIR/cache"}


@pytest.fixture(scope="module")
def account():
    """Not in /tmp, which a sandbox replaces."""
    account = Path(tempfile.mkdtemp(dir="/var/tmp"))
    for name, text in FILES.items():
        (account / name).parent.mkdir(parents=True, exist_ok=True)
        (account / name).write_text(text)
    yield account
    shutil.rmtree(account)


@pytest.fixture(scope="module")
def calc(account):
    """A repository that is installed editable into a virtualenv on the node's PATH."""
    repo = Repo(account / "calc", {"lib/calc.py": "SUM = 'original'\n", ".gitignore": "__pycache__\n"})
    venv.create(account / "env", symlinks=True)
    (packages,) = (account / "env").glob("lib/*/site-packages")
    (packages / "calc.pth").write_text(f"{repo.path / 'lib'}\n")
    return repo


@pytest.fixture(scope="module")
def node(shared_cluster, account, calc):
    Repo(account / "plain").git("config", "commit.gpgsign", "true")
    workers = {
        "sh": SANDBOXED_SH,
        "open": SANDBOXED_SH | {"sandbox": "off"},
        "plain": SANDBOXED_SH | {"workspace": str(account / "plain"), "persistent": True, "concurrency": 1},
        "moved": SANDBOXED_SH | {"env": MOVED},
        "trusted": SANDBOXED_SH
        | {
            "readable": ["~/.npmrc"],
            "pass_env": ["HTTPS_PROXY"],
            "network": "host",
            "env": {"NPM_CONFIG_CACHE": "/tmp/n"},
        },
        "coder": coder(),
    }
    env = {
        "HOME": str(account),
        "PATH": f"{account}/env/bin:{os.environ['PATH']}",
        "RUSTUP_HOME": str(account / ".rustup"),
        "HTTPS_PROXY": "http://me:hunter2@127.0.0.1:9",
        "CARGO_REGISTRY_TOKEN": "hunter2",
        "CARGO_TARGET_DIR": str(account / "target"),
        "TZ": "Asia/Tokyo",
        "JAVA_HOME": "/opt/java",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "user.nickname",
        "GIT_CONFIG_VALUE_0": "it's me",
    }
    profile = {"name": "unit", "command": ["sh check.sh"], "attempts": 2}
    return shared_cluster.node(workers=workers, env=env, task_acceptance=acceptance(profile))


@pytest.fixture
async def owner(node):
    async with node.client() as owner:
        yield owner


async def report(client, worker, script, **options):
    task = await client.run(worker, f"set -e; {script}", **options)
    assert task.state == "completed", task.reason
    return task.report


@pytest.mark.parametrize("worker", ["sh", "open"])
async def test_the_shells_variables_arrive_without_their_secrets(owner, worker):
    script = 'echo $TZ $JAVA_HOME $HTTPS_PROXY "$CARGO_REGISTRY_TOKEN$CARGO_TARGET_DIR"; git config user.nickname'
    proxy = f"http://127.0.0.1:{PROXY_PORT if worker == 'sh' else 9}"
    assert await report(owner, worker, script) == f"Asia/Tokyo /opt/java {proxy} \nit's me\n"


async def test_settings_files_are_where_they_were_without_their_secrets_as_they_are_now(owner, account):
    script = "grep -rls hunter2 ~ || cat ~/.npmrc"
    assert await report(owner, "sh", script) == "registry=https://npm.test/\n"
    (account / ".npmrc").write_text("registry=https://me:hunter2@new.test/\n")
    assert await report(owner, "sh", script) == "registry=https://new.test/\n"


async def test_an_owner_can_give_a_file_or_a_variable_whole_and_choose_a_cache(owner):
    script = "grep -c hunter2 ~/.npmrc; echo $HTTPS_PROXY; env | grep -i ^npm_config_cache"
    assert await report(owner, "trusted", script) == "1\nhttp://me:hunter2@127.0.0.1:9\nNPM_CONFIG_CACHE=/tmp/n\n"


@pytest.mark.parametrize("worker", ["plain", "moved", "open"])
async def test_a_user_who_signs_can_commit_and_tag_with_their_own_identity_and_settings(owner, worker):
    script = "git init -q; git commit -q --allow-empty -m x; git tag -m v1 v1; git who"
    assert await report(owner, worker, script) == "Zoe zoe@example.com\n"


async def test_a_cache_outlives_the_turn_and_is_its_users_alone(node, owner):
    look = f"find {node.home} -name mark -printf seen"
    assert await report(owner, "sh", 'mkdir -p "$GOCACHE"; touch "$GOCACHE/mark"') == ""
    assert await report(owner, "plain", look) == "seen"
    async with node.client(await owner.add_user("alice")) as alice:
        assert await report(alice, "sh", f'mkdir -p "$GOCACHE"; {look}') == ""
    # Others may write an order's workspace, so its commands have another.
    steps = f'test -z "$({look})" && mkdir -p "$GOCACHE" && touch "$GOCACHE/own"', 'test -e "$GOCACHE/own"'
    assert (await kit.run(owner, kit.order(*steps), "plain", commands_only=True)).status == "done"


async def test_the_nodes_versions_are_linked_beside_a_users_own_and_no_link_leads_the_node_astray(owner, account):
    script = 'cd "$RUSTUP_HOME/toolchains"; mkdir -p nightly; cat stable/version; ls'
    assert await report(owner, "sh", script) == "1\nnightly\nstable\n"
    (account / "victim").mkdir()
    await report(owner, "sh", 'rm -r "$RUSTUP_HOME"; ln -s ~/victim "$RUSTUP_HOME"')
    await report(owner, "sh", 'rm "$RUSTUP_HOME"')
    assert list((account / "victim").iterdir()) == []


async def test_rustup_keeps_the_nodes_choice_and_does_not_update_itself(owner):
    settings = tomllib.loads(await report(owner, "sh", 'cat "$RUSTUP_HOME/settings.toml"'))
    assert settings == {"default_toolchain": "stable", "auto_self_update": "disable"}


async def test_neither_a_turn_nor_a_rejected_candidate_leaves_anything_in_a_checks_cache(owner, tmp_path):
    poison = 'mkdir -p "$UV_CACHE_DIR"; touch "$UV_CACHE_DIR/pass"'
    repo = Repo(tmp_path / "repo", {"check.sh": '. ./code.sh; test -e "$UV_CACHE_DIR/pass"', "code.sh": ""})
    turns = f"{poison}; echo '{poison}; exit 1' > code.sh\n{poison}; echo : innocent > code.sh"
    task = await owner.run("coder", turns, **repo.worktree)
    assert await statuses(owner, task) == [("rejected", "exit_status")] * 2


async def test_a_workers_own_runs_import_its_checkout_and_not_the_editable_original(owner, calc, tmp_path):
    script = "echo SUM = 5 > lib/calc.py; python -c 'import calc; print(calc.SUM)'"
    assert await report(owner, "sh", script, **calc.worktree) == "5\n"
    # As on a peer, whose owner has installed a clone of their own.
    clone = Repo(tmp_path / "clone", {"lib/calc.py": ""})
    assert await report(owner, "sh", script, **clone.worktree) == "5\n"
    unrelated = Repo(tmp_path / "unrelated", {"lib/json.py": ""})
    assert await report(owner, "sh", "echo $PYTHONPATH", **unrelated.worktree) == "\n"


async def test_tar_unpacks_another_accounts_files(owner):
    assert await report(owner, "sh", "touch f; tar -cf f.tar --owner 4242 f; tar -xvf f.tar") == "f\n"
