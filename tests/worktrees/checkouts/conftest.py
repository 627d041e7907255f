"""Two nodes whose workers are shells, and a user with git settings of their own."""

import pytest

from tests.worktrees.repos import SANDBOXED_SH

SETUP = """ln -s /usr/share node_modules; mkdir -p made/__pycache__; touch made/by-setup made/__pycache__/x.pyc
           test ! -e lock || sed -i 1s/.*/setup/ lock; rm -f doomed
           test -d app || exit 0
           echo hunter2 > app/.env; ln -s /usr app/data; echo hunter2 >> app/conf; echo 1 > uv.lock"""
# Commits a secret, sends a child from there, and merges the child's branch on its second turn.
PARENT = """
if [ $COVEY_TURN = 1 ]; then
  echo hunter2 > x.key; echo p > p; git add -A; git commit -qm parent
  covey task send sh@a --worktree --required 'echo c > c; echo hunter2 > y.key; touch .env' >&2
else
  git merge -q --no-edit $(sed -n 's/.*Branch: \\([^ ]*\\) at.*/\\1/p')
fi"""


@pytest.fixture(scope="module")
def nodes(shared_cluster):
    """The origin has the lower limit. Whoever runs `b` signs commits, has a name, and ignores other files."""
    home = shared_cluster.folder / "operator"
    home.mkdir()
    (home / "ignore").write_text("*.txt\n")
    (home / ".gitconfig").write_text(
        f"[commit]\ngpgsign=true\n[tag]\ngpgsign=true\n[author]\nname=operator\n[core]\nexcludesFile={home}/ignore\n"
    )
    sh = SANDBOXED_SH | {"readable": [str(home)]}
    workers = {"sh": sh, "prepared": sh | {"setup": SETUP}, "parent": sh | {"command": ["sh", "-c", PARENT]}}
    return shared_cluster.mesh(
        a={"workers": workers, "worktrees": {"max_bundle_mib": 1}}, b={"workers": workers, "env": {"HOME": str(home)}}
    )


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    """The folder of the user's global git settings."""
    (folder := tmp_path / "settings/git").mkdir(parents=True)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "config"))
    for name in ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "EMAIL"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
async def client(nodes):
    async with nodes[0].client() as client:
        yield client
        # Each list looks into every checkout.
        for checkout in (await client.worktrees.list()).checkouts:
            await client.worktrees.prune(checkout, discard=True)
