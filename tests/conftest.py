import gc
import os
import re
import signal

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import pytest

# Most of what this process makes is modules, which the collector would search again and again.
gc.set_threshold(100_000)
# A run in the background ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("tests.cluster")
from tests.cluster import Cluster  # noqa: E402
from tests.installs.building import build_plain  # noqa: E402

_ALL_SYSTEM = re.compile(r"^pytestmark = \[?pytest.mark.system", re.MULTILINE)
# `installs` makes what `presets` would otherwise wait for.
_LONGEST_FIRST = (
    *("libraries", "installs", "simulation", "presets", "worktrees", "checks", "toolchains", "tasks", "http"),
    *("dashboard", "shortages", "deploy", "upgrades", "workspaces", "demo", "overload", "test_packaging.py"),
)


def pytest_ignore_collect(collection_path, config):
    """`make test` need not import a file or a folder, and its libraries, only to leave out all of its tests."""
    if config.option.markexpr != "not system":
        return None
    files = [collection_path] if collection_path.match("test_*.py") else list(collection_path.glob("**/test_*.py"))
    return (bool(files) and all(_ALL_SYSTEM.search(file.read_text("utf-8")) for file in files)) or None


def _group(item):
    """A folder stays in one test process, so that its nodes start once."""
    folder = item.nodeid.partition("::")[0].split("/")[1]
    if folder == "installs" and item.get_closest_marker("system"):
        return folder
    # The agents' libraries and Hypothesis take a process some 20 s to load. With few cores, only one should pay.
    if int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)) in (2, 3) and (
        folder in ("a2a", "agents", "memory", "tools") or {"ScriptedModel", "given"} & vars(item.module).keys()
    ):
        return "libraries"
    return folder


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    groups = {item: _group(item) for item in items}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: [*_LONGEST_FIRST, groups[item]].index(groups[item]))
    gc.freeze()


@pytest.fixture(autouse=True)
def _outside_any_turn(monkeypatch):
    for name in [name for name in os.environ if name in ("COVEY_CREDENTIAL", "COVEY_HOME", "COVEY_ADDRESS")]:
        monkeypatch.delenv(name)


@pytest.fixture
def cluster(tmp_path):
    """For a test that kills or changes its nodes."""
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """For nodes that a module's tests share."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def plain_install(tmp_path_factory):
    """What `pip install .` gives today. For `system` tests: `cluster.node(python=plain_install.python)`."""
    return build_plain(tmp_path_factory)
