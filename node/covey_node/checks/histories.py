"""Gives the copy of a workspace that is no worktree a `.git`, so that git answers there as in the workspace."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from covey.errors import GitFailed, InvalidArgument
from covey.git import COMMIT, Repository
from covey.outlines import survey_of
from covey.v1.outline_pb2 import OutlinePart
from covey_node.trees.reaching import real_path
from covey_node.worktrees import git_folders, outlines
from covey_node.worktrees.stores import NO_SETTINGS
from covey_node.worktrees.touched import Touched


async def lend(workspace: Path, open_at: Callable[[Path], Touched], copy: Path) -> None:
    """The objects stay in the workspace, where only the check's sandbox reads them."""
    if not os.path.lexists(workspace / ".git"):
        return
    try:
        survey = await survey_of(workspace, open_at, to_send=False)
    except InvalidArgument:
        # It has no commit yet. Its files are judged all the same.
        return
    outline = outlines.checked(survey.outline.SerializeToString(), survey.base)
    for source, part in zip(survey.sources, outline.parts, strict=True):
        folder = Path(os.path.realpath(copy), os.fsdecode(part.path))
        if real_path(folder) == folder and folder.is_relative_to(os.path.realpath(copy)):
            await _lend(source, part, folder, lfs=outline.lfs and bool(shutil.which("git-lfs")))


async def _lend(source: Repository, part: OutlinePart, folder: Path, *, lfs: bool) -> None:
    asked = ("--path-format=absolute", "--git-path", "objects", "HEAD", "--symbolic-full-name", "HEAD")
    answers = (await source.run("rev-parse", *asked)).split("\n")
    if len(answers) != 3 or not COMMIT.fullmatch(answers[1]) or os.path.lexists(folder / ".git"):
        raise GitFailed(f"the HEAD of {source.path} cannot be read")
    objects, commit, branch = answers
    copy, index = Repository(folder, env=NO_SETTINGS), await source.run("ls-files", "--stage", "-z")
    await git_folders.init(copy, commit)
    await copy.run("update-index", "-z", "--index-info", stdin=[os.fsencode(index)])
    git_folders.borrow(folder / ".git", [objects], part, branch if branch.startswith("refs/heads/") else commit)
    if lfs:
        git_folders.use_lfs(folder / ".git")
