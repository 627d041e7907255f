"""Writes the files of a new `.git` folder, which no worker has had yet."""

import os
import shlex
from pathlib import Path

from covey.git import Repository, object_format_of
from covey.v1.outline_pb2 import OutlinePart

# git-lfs writes even to compare a file, and a sandbox that only looks at a checkout can write just its own /tmp.
_WHERE_READ_ONLY = "test -w . || set -- -c lfs.storage=/tmp/lfs"


async def init(repository: Repository, commit: str) -> None:
    await repository.run("init", "--quiet", "--template=", object_format_of(commit))


def borrow(git_dir: Path, objects: str, part: OutlinePart, head: str) -> None:
    """Gives it another's objects, and a part's refs. `head` is a commit, or the full name of a branch."""
    write(git_dir / "objects/info/alternates", f"{objects}\n")
    if part.boundary:
        write(git_dir / "shallow", "".join(f"{commit}\n" for commit in part.boundary))
    packed = []
    for ref in sorted(part.refs, key=lambda ref: ref.name):
        # Git cannot have both a branch and branches below it.
        if head.startswith(f"{(name := os.fsdecode(ref.name))}/") or name.startswith(f"{head}/"):
            continue
        if ref.target:
            write(git_dir / name, f"ref: {os.fsdecode(ref.target)}\n")
        else:
            packed.append(f"{ref.id} {name}\n")
    write(git_dir / "packed-refs", "# pack-refs with: sorted \n" + "".join(packed))
    is_branch = head.startswith("refs/heads/")
    write(git_dir / "HEAD", f"ref: {head}\n" if is_branch else f"{head}\n")
    if is_branch and part.upstream:
        configure(git_dir, "branch", head.removeprefix("refs/heads/"), remote=".", merge=os.fsdecode(part.upstream))


def use_lfs(git_dir: Path, objects: str) -> None:
    """git-lfs borrows from beside `objects`. It finds a path from the top of the checkout only in a variable."""
    process = f'GIT_ALTERNATE_OBJECT_DIRECTORIES={shlex.quote(objects)} git "$@" lfs filter-process'
    commands = {"clean": "git-lfs clean -- %f", "smudge": "git-lfs smudge -- %f"}
    configure(git_dir, "filter", "lfs", required="true", process=f"{_WHERE_READ_ONLY}; {process}", **commands)
    # These outrank a repository's .lfsconfig: no server is asked, and what is not here stays a pointer.
    configure(git_dir, "lfs", url=f"file://{os.devnull}", skipdownloaderrors="true", fetchinclude="", fetchexclude="")


def configure(git_dir: Path, section: str, name: str = "", /, **values: str) -> None:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = [f"[{section} {quoted(name)}]" if name else f"[{section}]"]
    lines += (f"\t{key} = {quoted(value)}" for key, value in values.items())
    with (git_dir / "config").open("ab") as config:
        config.write(os.fsencode("\n".join([*lines, ""])))


def write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.fsencode(text))
