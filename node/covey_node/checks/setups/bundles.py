"""Takes what an install wrote out of one copy, and puts it into another, whose path it then names."""

import mmap
import os
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from covey.limits import MIB
from covey_node.checks.setups import installs
from covey_node.checks.setups.footprints import Footprint
from covey_node.trees import copying
from covey_node.trees.reaching import folder_in, plain_file, real_path
from covey_node.trees.walking import Walk

MAX_BYTES = 2048 * MIB
MAX_FILES = 200_000


class TooLarge(Exception):
    pass


@dataclass(slots=True)
class Bundle:
    footprint: Footprint
    # Those of the files that it read.
    digests: Mapping[str, str]
    # An install that reads code may also have looked for more of it, so then no file may come or go.
    names: frozenset[str] | None
    # The copy that it was made in. The paths of all copies are equally long.
    copy: Path
    # The files and links that name that copy, such as a virtualenv's scripts and an editable install.
    mentions: list[str] = field(default_factory=list)
    # What its links lead to elsewhere, such as an interpreter.
    needs: set[Path] = field(default_factory=set)
    # What lay beside the copy when it was made.
    downloads: frozenset[str] = frozenset()
    size_bytes: int = 0

    @classmethod
    def of(cls, footprint: Footprint, files: Mapping[str, str], copy: Path) -> "Bundle":
        built = any(installs.is_code(path) and not files[path].startswith("link ") for path in footprint.read)
        return cls(footprint, {path: files[path] for path in footprint.read}, frozenset(files) if built else None, copy)

    @property
    def paths(self) -> frozenset[str]:
        return self.footprint.made | self.footprint.changed

    def fits(self, files: Mapping[str, str], copy: Path) -> bool:
        if not self.digests.items() <= files.items() or (self.names is not None and self.names != files.keys()):
            return False
        places = [real_path(copy) / path for path in self.footprint.made]
        return all(
            place.parent.is_dir() and real_path(place.parent) == place.parent and not os.path.lexists(place)
            for place in places
        )

    def take(self, folder: Path) -> Collection[str]:
        """Copies it into a new folder, and returns the names of all that it holds."""
        paths, names, size_bytes, count = self.paths, set[str](), 0, 0
        above = {".", *(str(folder) for path in paths for folder in PurePosixPath(path).parents)}

        def is_wanted(walk: Walk) -> bool:
            nonlocal size_bytes, count
            path = walk.path
            if (path.rpartition("/")[0] or ".") in above and path not in paths:
                return path in above
            names.add(walk.name)
            size_bytes, count = size_bytes + walk.facts().st_size, count + 1
            if size_bytes > MAX_BYTES or count > MAX_FILES:
                raise TooLarge
            return True

        folder.mkdir()
        copying.copy(self.copy, folder, is_wanted)
        self.size_bytes = size_bytes
        return names

    def study(self, folder: Path) -> None:
        """Fills in `mentions` and `needs`."""
        mark = self.copy.parent.name
        with folder_in(folder) as top, Walk(top) as walk:
            for name, is_folder in walk:
                if is_folder:
                    walk.enter()
                elif stat.S_ISLNK((facts := walk.facts()).st_mode):
                    target = Path(os.readlink(name, dir_fd=walk.folder))
                    if target.is_relative_to(self.copy) or target.is_relative_to(real_path(self.copy)):
                        self.mentions.append(walk.path)
                    elif target.is_absolute():
                        self.needs.add(target)
                # Python corrects the path in compiled code as it loads it.
                elif facts.st_size and not name.endswith(".pyc"):
                    with plain_file(walk.folder, name) as file, mmap.mmap(file, 0, prot=mmap.PROT_READ) as content:
                        if content.find(mark.encode()) >= 0:
                            self.mentions.append(walk.path)

    def readdress(self, folder: Path, copy: Path) -> None:
        old, new = self.copy.parent.name, copy.parent.name
        for file in (folder / path for path in self.mentions):
            if file.is_symlink():
                target = os.readlink(file)
                file.unlink()
                file.symlink_to(target.replace(old, new))
                continue
            mode = file.stat().st_mode
            file.chmod(mode | stat.S_IRUSR | stat.S_IWUSR)
            with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as content:
                at = 0
                while (at := content.find(old.encode(), at)) >= 0:
                    content[at : at + len(old)] = new.encode()
                    at += len(old)
            file.chmod(mode)
            # Code that was compiled from it names the old path too, and counts for as long as the time is the same.
            os.utime(file, (later := file.stat().st_mtime + 1, later))

    def move(self, folder: Path, copy: Path) -> None:
        for path in self.paths:
            (folder / path).replace(copy / path)
