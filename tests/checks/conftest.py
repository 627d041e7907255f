"""Two nodes that the tests of this folder share. Each has profiles of its own."""

import pytest

from tests.checks.parts import acceptance, coder, gated_profile
from tests.cluster import Cluster
from tests.http.web import with_http
from tests.worktrees.repos import Repo


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo", {"check.sh": "grep -x good answer", "answer": "bad\n", ".gitignore": ".env\nout/\n"})


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("checks")


@pytest.fixture(scope="package")
def cache(folder):
    return folder / "cache"


@pytest.fixture(scope="package")
def nodes(folder, cache):
    paths = {role: str(folder / role) for role in ("plain", "gated")}
    roles = ("coder", "dotenv", "unready", "slow", "gated", "theirs", "unequipped", "outside", "reviewer")
    roles += ("own-script",)
    (outside := folder / "outside").mkdir()
    workers = {role: coder(role) for role in roles}
    workers["dotenv"] |= {"setup": "mkdir sub out; touch sub/.env out/x"}
    own = {f"{role}-folder": coder(role.replace("plain", "coder"), workspace=path) for role, path in paths.items()}
    own["lead"] = coder("lead", workspace=str(folder / "led"))
    profiles = acceptance(
        {"name": "unit", "command": ["test -e answer", "sh check.sh"], "protected": ["check.sh", "**/conftest.py"]},
        {
            "name": "dotenv",
            "roles": ["dotenv"],
            "command": ['test -e sub/.env -a ! -e .env -a ! -e out -a "$A" = b'],
            "env": {"A": "b"},
        },
        {"name": "unready", "roles": ["unready"], "command": ["true"], "setup": "echo no network; exit 7"},
        {"name": "unequipped", "roles": ["unequipped"], "command": ["./own.sh", "no-such-runner -q"]},
        {"name": "slow", "roles": ["slow"], "command": ["sleep 600"], "timeout_secs": 1, "attempts": 1},
        gated_profile("gated", cache),
        {"name": "own-script", "roles": ["own-script"], "command": [". ./own.sh"]},
        {
            "name": "outside",
            "roles": ["outside"],
            "command": [f". {outside}/service"],
            "readable": [str(outside)],
            "timeout_secs": 3,
            "attempts": 1,
        },
    )
    lenient = acceptance({"name": "lenient", "roles": ["coder", "theirs"], "command": ["true"]})
    cluster = Cluster(folder)
    yield cluster.mesh(
        a=with_http(workers=workers | own | {"cat": {"command": ["cat"]}}, task_acceptance=profiles),
        b={
            "node": {"labels": {"gpu": "yes"}},
            "workers": workers,
            "task_acceptance": lenient,
            "mesh": {"vouch": {"a": ["owner@a"]}},
        },
    )
    cluster.close()


@pytest.fixture
async def client(nodes):
    async with nodes[0].client() as client:
        yield client
