"""Whether the work of a checkout has reached a branch of the user's own."""

from covey.git import BRANCH_PREFIX, Repository
from covey.v1.worktree_pb2 import Checkout


async def is_merged(source: Repository, checkout: Checkout) -> bool:
    holding = ("for-each-ref", "--format=%(refname)", f"--contains={checkout.commit}", "refs/heads", "refs/remotes")
    refs = (await source.ask(*holding) or "").split()
    return any(f"/{BRANCH_PREFIX}" not in ref and f"/covey-{checkout.name}" not in ref for ref in refs)
