import pytest

from tests.worktrees.repos import Repo


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "my repo")
