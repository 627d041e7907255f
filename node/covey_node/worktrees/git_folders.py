"""Writes the files of a new `.git` folder, which no worker has had yet."""

import os
from collections.abc import Iterable
from pathlib import Path

from covey.git import Repository, object_format_of
from covey.v1.outline_pb2 import OutlinePart
from covey_node.trees.reaching import plain_file


async def init(repository: Repository, commit: str) -> None:
    await repository.run("init", "--quiet", "--template=", object_format_of(commit))


def borrow(git_dir: Path, objects: Iterable[str], part: OutlinePart, head: str) -> None:
    """Gives it another's objects, and a part's refs. `head` is a commit, or the full name of a branch."""
    write(git_dir, "objects/info/alternates", "".join(f"{path}\n" for path in objects))
    if part.boundary:
        write(git_dir, "shallow", "".join(f"{commit}\n" for commit in part.boundary))
    packed = []
    for ref in sorted(part.refs, key=lambda ref: ref.name):
        # Git cannot have both a branch and branches below it.
        if head.startswith(f"{(name := os.fsdecode(ref.name))}/") or name.startswith(f"{head}/"):
            continue
        if ref.target:
            write(git_dir, name, f"ref: {os.fsdecode(ref.target)}\n")
        else:
            packed.append(f"{ref.id} {name}\n")
    write(git_dir, "packed-refs", "# pack-refs with: sorted \n" + "".join(packed))
    is_branch = head.startswith("refs/heads/")
    write(git_dir, "HEAD", f"ref: {head}\n" if is_branch else f"{head}\n")
    if is_branch and part.upstream:
        configure(git_dir, "branch", head.removeprefix("refs/heads/"), remote=".", merge=os.fsdecode(part.upstream))


def use_lfs(git_dir: Path) -> None:
    # Word for word as `git lfs install` writes them, which fails on any others.
    commands = {"process": "git-lfs filter-process", "clean": "git-lfs clean -- %f", "smudge": "git-lfs smudge -- %f"}
    configure(git_dir, "filter", "lfs", required="true", **commands)
    # These outrank a repository's .lfsconfig: no server is asked, and what is not here stays a pointer.
    configure(git_dir, "lfs", url=f"file://{os.devnull}", skipdownloaderrors="true", fetchinclude="", fetchexclude="")


def configure(git_dir: Path, section: str, name: str = "", /, **values: str) -> None:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = [f"[{section} {quoted(name)}]" if name else f"[{section}]"]
    lines += (f"\t{key} = {quoted(value)}" for key, value in values.items())
    with (git_dir / "config").open("ab") as config:
        config.write(os.fsencode("\n".join([*lines, ""])))


def write(top: Path, path: str, text: str) -> None:
    with plain_file(top, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file, open(file, "wb", closefd=False) as out:
        out.write(os.fsencode(text))
