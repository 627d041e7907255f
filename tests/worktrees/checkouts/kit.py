"""Running a script in a checkout, and reading what came of it."""

from pathlib import Path

COMMIT = "git add -A && git commit -qm mine"
LARGE = "head -c 1500000 /dev/urandom >"


async def run(client, repo, script, worker="sh@b"):
    task = await client.run(worker, script, **repo.worktree)
    assert task.outcome == "completed", task
    return task


async def follow(client, task, script):
    more = await client.wait((await client.follow_up(task.task_id, script)).task_id)
    assert more.outcome == "completed", more
    return more


def changed(repo, task):
    return set(repo.git("diff", "--name-only", "-z", task.worktree.base, task.worktree.branch).split("\0")) - {""}


def ever(repo, task):
    """Every path that any commit of the branch touches."""
    span = f"{task.worktree.base}..{task.worktree.branch}"
    return set(repo.git("log", "-m", "--format=", "--name-only", span).split())


def said(task):
    return "\n".join(task.notices)


async def checkout_of(client, task):
    return next(c for c in (await client.worktrees.list()).checkouts if c.task_id == task.task_id)


async def prune(client, task):
    checkout = await checkout_of(client, task)
    await client.worktrees.prune(checkout)
    assert not list(Path(checkout.path).parent.glob(f"{checkout.name}*"))
