import pytest

from tests.cluster import SH, Cluster, python_worker
from tests.http.web import Web, with_http

WORKERS = {"echo": python_worker("echo"), "script": python_worker("script", concurrency=16), "sh": SH}


@pytest.fixture(scope="package")
def nodes(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("http"))
    watchers = {"skip_channels": ["chat"], "evidence": {"deploy": {"accept": ["test", "link"]}}}
    yield cluster.mesh(a=with_http(workers=WORKERS, watchers=watchers), b={"workers": WORKERS})
    cluster.close()


@pytest.fixture
def node(nodes):
    return nodes[0]


@pytest.fixture
def web(node):
    return Web(node)


@pytest.fixture
async def guest(node, web, request):
    """A new user of node a, who has no tasks. A parameter names another home."""
    name = f"user{abs(hash(request.node.nodeid))}"
    guest = Web(
        node, (await web.post("/v1/AddUser", {"name": name, "node": getattr(request, "param", "a")})).ok["token"]
    )
    guest.name = name
    return guest
