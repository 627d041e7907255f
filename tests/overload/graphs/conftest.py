"""A node in this process, whose worker can be held."""

import asyncio

import pytest

from tests.app.in_process import serving
from tests.cluster import Node
from tests.overload.graphs.parts import (
    WORKERS,
    BusyClock,
    gate,
    started,
)


@pytest.fixture(autouse=True)
async def _fresh():
    started.clear()
    gate["open"] = asyncio.Event()


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path / "a", "a", workers=WORKERS)


@pytest.fixture
async def here(node):
    async with serving(node, BusyClock()) as (core, covey):
        yield core, covey
        assert not core.store.reader.all("SELECT name, reason FROM set_aside")
