"""Makes git in a new checkout commit as the user's own would."""

from pathlib import Path

from covey.errors import InvalidArgument
from covey.git import Repository
from covey.habits import habits_of
from covey.v1.habits_pb2 import Habits

_MAX_BYTES = 256 * 1024


def checked(habits: Habits) -> Habits:
    if habits.ByteSize() > _MAX_BYTES:
        raise InvalidArgument(f"your git identity, ignore files and filters take more than {_MAX_BYTES // 1024} KiB")
    return habits


async def of_workspace(workspace: Repository) -> Habits:
    """For the children of a turn that has no worktree."""
    return checked(await habits_of(workspace))


def write_habits(git_dir: Path, habits: Habits, worker: str) -> None:
    """Only for a repository that no worker has had yet. `worker` is its address."""
    with (git_dir / "config").open("a", encoding="utf-8") as config:
        config.write(f"[user]\nname = {worker}\nemail = {worker}\n[commit]\ngpgsign = false\n")
