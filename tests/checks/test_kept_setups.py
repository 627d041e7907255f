"""What one check's `setup` installs serves the next, unless that could change a verdict."""

import asyncio
import json
import os
import shutil

import pytest
import tomlkit

from covey.v1.check_pb2 import JudgementList, TryChecksRequest
from covey_node.checks.setups.installs import parts_of
from covey_node.checks.setups.shelf import MOST_KEPT
from tests.landing.kit import App, states

VENV = "python3 -m venv --without-pip .venv"
OWN_VENV = '. .venv/bin/activate && test "$(command -v python)" = "$COVEY_CHECK_DIR/.venv/bin/python" && python -V'
needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")


async def tried(client, repo, command, setup=VENV, **more):
    """Its status, and whether it was spared the setup."""
    text = tomlkit.dumps({"checks": [{"name": "unit", "setup": setup, "command": [command]} | more]})
    request = TryChecksRequest(base=await client.worktrees.offer(repo.path), checks=text)
    (judged,) = (await client.call("TryChecks", request, JudgementList)).judgements
    return judged.decision.status, judged.decision.checks[0].kept


async def test_each_check_gets_the_virtualenv_at_its_own_path_and_without_what_tests_did_to_it(client, repo):
    spoil = f"{OWN_VENV} && test ! -e .venv/spoilt && touch .venv/spoilt && echo exit 1 >> .venv/bin/activate"
    assert await tried(client, repo, spoil) == ("accepted", False)
    repo.commit({"new.py": ""})
    assert await asyncio.gather(*(tried(client, repo, spoil) for _ in range(3))) == [("accepted", True)] * 3


async def test_nothing_is_kept_from_a_rejected_check_or_for_other_manifests_or_variables(client, repo):
    assert await tried(client, repo, "false") == ("rejected", False)
    assert await tried(client, repo, "true") == ("accepted", False)
    assert await tried(client, repo, "false") == ("rejected", True)
    assert await tried(client, repo, "true", env={"A": "b"}) == ("accepted", False)
    repo.commit({"sub/requirements.txt": ""})
    assert await tried(client, repo, "true") == ("accepted", False)


async def test_nothing_is_kept_for_another_user_or_other_tags(client, nodes, repo):
    await tried(client, repo, "true")
    async with nodes[0].client(await client.add_user("installer")) as other:
        assert await tried(other, repo, "true") == ("accepted", False)
    repo.git("tag", "v2")
    assert await tried(client, repo, "true") == ("accepted", False)


async def test_a_task_gets_what_a_trial_installed_and_a_recheck_installs_anew(client, repo):
    repo.commit({".covey.toml": tomlkit.dumps({"checks": [{"name": "unit", "setup": VENV, "command": [OWN_VENV]}]})})
    await tried(client, repo, OWN_VENV)
    task = await client.run("reviewer@a", "echo exit 1 > .venv/bin/activate; touch new", **repo.worktree)
    await client.checks.recheck(task.task_id)
    await client.wait(task.task_id)
    found = [(each.status, each.checks[0].kept) for each in await client.checks.decisions(task.task_id)]
    assert found == [("accepted", True), ("accepted", False)]


async def test_a_landing_gets_what_an_earlier_one_installed(client, tmp_path):
    check = {"name": "unit", "setup": VENV, "command": ["test ! -e second || test .venv/lib -ot second"]}
    app = App(tmp_path / "app", {".covey.toml": tomlkit.dumps({"checks": [check]})})
    for name in ("first", "second"):
        assert states(await app.land(client, app.branch(name, {name: ""}))) == {name: "landed"}


async def test_git_still_sees_what_a_check_changes(client, repo):
    hide = "touch -r answer .venv/then && echo BAD > answer && touch -r .venv/then answer"
    assert await tried(client, repo, f"{hide} && ! git diff --quiet") == ("accepted", False)


async def test_a_candidates_own_files_are_not_replaced(client, repo):
    await tried(client, repo, "true")
    repo.commit({".venv/mine": ""})
    assert await tried(client, repo, "test -e .venv/mine") == ("accepted", False)


async def test_what_follows_the_install_is_run_every_time(client, repo):
    setup = f"{VENV} && cp answer .venv/built"
    assert (await tried(client, repo, "grep bad .venv/built", setup))[0] == "accepted"
    repo.commit({"answer": "good"})
    assert (await tried(client, repo, "grep good .venv/built", setup))[0] == "accepted"


@needs_npm
async def test_an_install_that_builds_from_sources_is_run_again_when_they_change(client, repo):
    build = "git describe --dirty --always && mkdir node_modules && cat src/* > node_modules/built"
    repo.commit({"package.json": json.dumps({"scripts": {"postinstall": build}}), "src/a": "a"})
    for files, built, is_spared in (
        ({"answer": "1"}, "a", False),
        ({"answer": "2"}, "a", True),
        ({"src/a": "A"}, "A", False),
        ({"src/b": "b"}, "Ab", False),
    ):
        repo.commit(files)
        found = await tried(client, repo, f"grep -x {built} node_modules/built", "npm install --offline --no-audit")
        assert found == ("accepted", is_spared), files


@needs_npm
async def test_an_install_is_run_again_once_what_it_downloaded_beside_the_copy_is_gone(client, nodes, repo):
    browser, setup = '"$XDG_CACHE_HOME/browser"', "npm install --offline --no-audit"
    repo.commit(
        {
            "package.json": json.dumps(
                {"scripts": {"postinstall": f"mkdir -p node_modules $XDG_CACHE_HOME; touch {browser}"}}
            )
        }
    )
    assert await tried(client, repo, "true", setup) == ("accepted", False)
    assert await tried(client, repo, "false", setup) == ("rejected", True)
    for caches in nodes[0].home.glob("tool-caches/*/checks/*/master/*/browser"):
        shutil.rmtree(caches.parents[2])
    assert await tried(client, repo, f"test -e {browser}", setup) == ("accepted", False)


async def test_only_so_many_are_kept_and_one_that_was_deleted_is_made_anew(client, nodes, repo):
    shelf = nodes[0].home / "checks/setups"
    await asyncio.gather(*(tried(client, repo, "true", env={"N": str(n)}) for n in range(MOST_KEPT)))
    await tried(client, repo, "true")
    # The node tells nobody.
    while not len(os.listdir(shelf)) == len(list(shelf.glob("*/spare/.venv"))) == MOST_KEPT:
        await asyncio.sleep(0.05)
    shelf.rename(shelf.with_name("deleted"))
    assert await tried(client, repo, OWN_VENV) == ("accepted", False)


@pytest.mark.parametrize(
    ("setup", "installs", "rest"),
    [
        ("npm ci && npm run build 2>&1 && npm ci", "npm ci", "npm run build 2>&1 && npm ci"),
        ("uv venv && .venv/bin/pip install 'a>=1; b'", "uv venv && .venv/bin/pip install 'a>=1; b'", ""),
        ("uv sync && pip install x", "uv sync", "pip install x"),
    ],
)
def test_the_installs_at_the_start_of_a_setup_are_told_from_the_rest(setup, installs, rest):
    parts = parts_of(setup)
    assert (parts.installs, parts.rest) == (installs, rest)


@pytest.mark.parametrize(
    "setup",
    [
        *("make", "yarn build", "cd a && npm ci", "npm ci || true", "npm ci; make", "npm ci\nmake", "npm ci && a || b"),
        *(
            "npm ci && serve &",
            "npm install -g x",
            "npm ci --prefix=/srv",
            "uv venv $COVEY_CHECK_CACHE",
            "npm ci > log",
        ),
    ],
)
def test_a_setup_that_may_do_more_than_fill_the_copy_is_not_kept(setup):
    assert parts_of(setup) is None


async def test_the_spare_is_made_while_the_first_check_runs_and_goes_if_that_rejects(client, nodes, repo):
    shelf = nodes[0].home / "checks/setups"
    before = set(shelf.glob("*"))
    setup = f"{VENV}-early"
    gate = 'mkfifo "$COVEY_CHECK_CACHE/early"; read _ < "$COVEY_CHECK_CACHE/early"; false'
    trying = asyncio.create_task(tried(client, repo, gate, setup))
    # The node tells nobody.
    async with asyncio.timeout(60):
        while not (list(shelf.glob("*/spare/.venv-early")) and (gates := list(shelf.parent.glob("caches/*/*/early")))):
            await asyncio.sleep(0.05)
        await asyncio.to_thread(gates[0].write_text, "\n")
        assert await trying == ("rejected", False)
        while set(shelf.glob("*")) - before:
            await asyncio.sleep(0.05)
