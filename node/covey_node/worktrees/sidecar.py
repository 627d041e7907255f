"""What the node keeps beside a checkout, out of the worker's reach: its git settings as they began, and a record."""

import contextlib
import dataclasses
import json
import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from covey.limits import MIB
from covey.shortage import unless_shortage
from covey_node.trees import reaching
from covey_node.trees.reaching import folder_in, plain_file
from covey_node.workspaces.sandbox import Confinement
from covey_node.workspaces.shell import Shell
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.touched import Touched

_SETTINGS = ("config", "shallow", "info/exclude", "info/attributes")
_MAX_FILE_BYTES = 64 * MIB
_in_use = Locks()


@dataclass(slots=True)
class Record:
    """What is not work: mostly the checkout as the worker first got it, after `setup`."""

    began_at: int = 0
    refs: dict[str, str] = field(default_factory=dict)
    # What the user's own refs lead to, also in submodules.
    tips: list[str] = field(default_factory=list)
    # By path, the commit at which each submodule stood when the last turn ended.
    submodules: dict[str, str] = field(default_factory=dict)
    # By path, the `stamp` of each file that differs from the commit and is not work.
    stamps: dict[str, str] = field(default_factory=dict)
    # The files and folders that `setup` made, and that no rule ignored.
    made: list[str] = field(default_factory=list)
    # By path, the entries that `setup` changed: as they were, and as it left them.
    changed: dict[str, list[str]] = field(default_factory=dict)
    # What `setup` wrote, which is no work after a move either, with the entry that it replaced. A changed file goes by
    # its object id, and a new one by that and its name, since a worker may happen to write the same few bytes.
    contents: dict[str, str] = field(default_factory=dict)
    # Where the checkout's branch stood, if the last commit was made beside it and not on it.
    beside: str = ""

    def before_setup(self, path: str, entry: str) -> str | None:
        """For a new path that holds what `setup` wrote elsewhere, what was there before. Otherwise None."""
        name = entry.rpartition(" ")[2]
        return self.contents.get(name, self.contents.get(f"{name} {os.path.basename(path)}"))


class Sidecar:
    def __init__(self, checkout: Path) -> None:
        # No checkout has a dot in its name.
        self.checkout, self.path = checkout, checkout.with_name(f"{checkout.name}.covey")
        self.git_dir, self.set_aside = self.path / "git", self.path / "damaged"

    def lock(self) -> contextlib.AbstractAsyncContextManager[None]:
        """There is room for one git at a time, and a turn can send several children at once."""
        return _in_use(self.path)

    def earlier_folder(self, moves: int) -> Path:
        """Beside the checkout, where its git still finds the objects that it borrows."""
        return self.checkout.with_name(f"{self.checkout.name}.before-{moves}")

    def earlier_folders(self) -> list[Path]:
        return sorted(self.checkout.parent.glob(f"{self.checkout.name}.before-*"))

    def load(self) -> Record | None:
        try:
            return Record(**json.loads((self.path / "record.json").read_bytes()))
        except FileNotFoundError:
            return None

    def save(self, record: Record) -> None:
        with (self.path / "record.new").open("w", encoding="ascii") as file:
            json.dump(dataclasses.asdict(record), file)
            file.flush()
            os.fsync(file.fileno())
        (self.path / "record.new").replace(self.path / "record.json")

    def copy_settings(self, source: Path) -> None:
        for folder in ("info", "refs"):
            (self.git_dir / folder).mkdir(parents=True, exist_ok=True)
        for name in _SETTINGS:
            if text := read(source, f".git/{name}"):
                (self.git_dir / name).write_bytes(text)
        if not (self.git_dir / "lfs").is_symlink():
            (self.git_dir / "lfs").symlink_to(f"../../{self.checkout.name}/.git/lfs")

    @property
    def has_lfs(self) -> bool:
        return b'[filter "lfs"]' in read(self.git_dir, "config")

    def rules(self, name: str) -> bytes:
        return read(self.git_dir, f"info/{name}")

    def add_rules(self, name: str, lines: Iterable[str]) -> None:
        """To `exclude` or `attributes`, also for the worker's own git."""
        text = os.fsencode("".join(f"{line}\n" for line in lines))
        append(self.git_dir, f"info/{name}", text)
        append(self.checkout, f".git/info/{name}", text)

    def git(self, confinement: Confinement | None, head: str, shell: Shell | None = None) -> Touched:
        """Git on the checkout's files, index and objects, with no setting or ref that a worker could have changed."""
        (self.git_dir / "HEAD").write_text(f"{head}\n", "ascii")
        if confinement:
            confinement = dataclasses.replace(confinement, writable=(*confinement.writable, self.git_dir))
        own = self.checkout / ".git"
        if self.has_lfs and not own.is_symlink() and not os.path.lexists(own / "lfs"):
            (own / "lfs").mkdir()
        return Touched(self.checkout, confinement, shell=shell).having(
            GIT_DIR=str(self.git_dir),
            GIT_OBJECT_DIRECTORY=str(own / "objects"),
            GIT_INDEX_FILE=str(own / "index"),
            # What a worker chose to ignore may be a secret, so it is named and not committed.
            GIT_CONFIG_COUNT="1",
            GIT_CONFIG_KEY_0="core.excludesFile",
            GIT_CONFIG_VALUE_0=str(own / "info/exclude") if read(own, "info/exclude") else os.devnull,
        )

    async def index_of(self, git: Touched, tree: str) -> Touched:
        """Git on an index that is not the worker's. The next call takes its place."""
        for name in ("scratch", "scratch.lock"):
            (self.git_dir / name).unlink(missing_ok=True)
        scratch = git.having(GIT_INDEX_FILE=str(self.git_dir / "scratch"))
        await scratch.run("read-tree", tree)
        return scratch


def pattern_for(path: str) -> str:
    """Matches this path alone, in an ignore file or an attributes file."""
    return "/" + re.sub(r"\s", "[[:space:]]", re.sub(r"([\\*?\[])", r"\\\1", path), flags=re.ASCII)


def stamp(path: Path) -> str:
    """Changes with the file. For a repository, with its HEAD."""
    try:
        found = os.lstat(path / "logs/HEAD" if path.name == ".git" else path)
    except OSError:
        return "absent"
    if stat.S_ISLNK(found.st_mode):
        return f"link {os.readlink(path)}"
    # Whole microseconds are all that some copies of a home keep.
    return f"{found.st_mode:o} {found.st_size} {found.st_mtime_ns // 1000}"


def read(top: Path, path: str) -> bytes:
    """Empty unless it is a plain file."""
    with unless_shortage(OSError), folder_in(top.parent, [top.name]) as folder:
        return reaching.read(folder, path, _MAX_FILE_BYTES)
    return b""


def append(top: Path, path: str, text: bytes) -> None:
    with (
        folder_in(top.parent, [top.name]) as folder,
        plain_file(folder, path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644) as file,
        open(file, "ab", closefd=False) as out,
    ):
        out.write(b"\n" + text)
