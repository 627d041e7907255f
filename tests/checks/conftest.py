import pytest

from tests.worktrees.repos import Repo


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo", {"check.sh": "grep -x good answer", "answer": "bad\n", ".gitignore": ".env\nout/\n"})
