import pytest

from covey_node.trees.removing import remove


@pytest.fixture(autouse=True)
def _cleared(tmp_path):
    """pytest could not remove what these tests leave."""
    yield
    remove(tmp_path)
