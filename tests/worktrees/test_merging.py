from covey_node.worktrees import merging
from covey_node.worktrees.stores import ObjectStore
from tests.worktrees.repos import Repo


def change(repo, start, **files):
    repo.git("checkout", "-q", "--detach", start)
    for name, text in files.items():
        (repo.path / name).write_text(text)
    repo.git("add", ".")
    repo.git("commit", "-qm", "Change")
    return repo.git("rev-parse", "HEAD")


async def test_a_replay_brings_only_its_own_change_and_a_conflict_keeps_both_sides(tmp_path):
    repo = Repo(tmp_path / "app", {"a": "0\n", "b": "0\n"})
    store, root = ObjectStore(repo.path / ".git"), repo.git("rev-parse", "HEAD")
    below, main = change(repo, root, a="below\n"), change(repo, root, a="main\n")
    work = change(repo, below, b="work\n")

    replayed = await merging.replay(store, main, below, work)
    assert replayed.is_clean and repo.git("show", f"{replayed.tree}:a", f"{replayed.tree}:b") == "main\nwork"

    merged = await merging.merge(store, main, work)
    assert (merged.is_clean, merged.conflicts) == (False, ["a"])
    assert "main\n=======\nbelow" in repo.git("show", f"{merged.tree}:a")
