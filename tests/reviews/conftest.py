"""Two nodes that the tests of this folder share."""

import pytest

from tests.agents.acp.test_approvals import asking
from tests.checks.parts import acceptance, coder
from tests.cluster import Cluster
from tests.http.web import with_http
from tests.landing.kit import AUTHOR
from tests.reviews.parts import WORKERS
from tests.worktrees.repos import Repo


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo", {"answer": "none\n", "review.sh": "echo VERDICT: approve\n"})


@pytest.fixture(scope="package")
def nodes(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("reviews"))
    check = {"command": ["! grep bad answer"], "attempts": 2}
    yield cluster.mesh(
        a=with_http(
            workers=WORKERS,
            task_acceptance=acceptance({"name": "unit", "roles": ["checked", "reviewer"]} | check),
            tasks={"review_rounds": 2},
        ),
        b={
            "workers": WORKERS | {"theirs": coder("theirs"), "author": AUTHOR, "asks": asking()},
            "task_acceptance": acceptance({"name": "theirs", "roles": ["theirs", "reviewer"]} | check),
        },
    )
    cluster.close()


@pytest.fixture
async def client(nodes):
    async with nodes[0].client() as client:
        yield client
