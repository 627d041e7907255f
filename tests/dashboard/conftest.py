import pytest

from tests.dashboard.browser import Tab


@pytest.fixture
async def tab():
    """Opens a browser of its own on a node."""
    opened = []

    def tab(node):
        opened.append(Tab(node))
        return opened[-1]

    yield tab
    for each in opened:
        await each.session.close()
