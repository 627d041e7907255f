"""The program behind the file tools: one order as JSON on standard input, and its result on standard output.

It is a process so that the sandbox holds it, and so that a runaway pattern can be killed. It keeps to the workspace
without a sandbox too: a path is resolved and checked, and then opened one name at a time with no link followed, so a
link that is swapped in after the check leads nowhere. It loads only the standard library and `trees`, to
start quickly.
"""

import contextlib
import fnmatch
import io
import json
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

from covey_node.trees.copying import NEW_FILE
from covey_node.trees.reaching import NotPlain, folder_in, plain_file, real_path
from covey_node.trees.walking import Walk

MAX_FILE_BYTES = 32 * 2**20
PAGE_CHARS = 24_000
_MATCH_CHARS = 300


class Refusal(Exception):
    pass


class Workspace:
    def __init__(self, root: str, hidden: Iterable[str], start: str = ".") -> None:
        """Paths are given and shown from the folder `start`."""
        self._root, self._start = PurePath(root), PurePath(root, start)
        # A workspace may itself lie in a hidden folder, as the default one does.
        self._hidden = [PurePath(path) for path in hidden if PurePath(path).is_relative_to(root)]

    def read(self, path: str, first_line: int, lines: int) -> str:
        with self._reach(path) as (folder, name):
            if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                with folder_in(folder, [name]) as inner, Walk(inner) as walk:
                    every = sorted(f"{entry}{'/' * is_folder}\n" for entry, is_folder in walk)
            else:
                every = _lines(_content(folder, name))
        if first_line > len(every):
            return f"[it has {len(every):,} lines]" if every else "[it is empty]"
        page = _page(every[first_line - 1 : first_line - 1 + lines])
        following = first_line + len(page)
        more = f"\n[{len(every):,} lines in all; go on with first_line={following}]" if following <= len(every) else ""
        return "".join(page) + more

    def write(self, path: str, content: str) -> str:
        with self._reach(path, making=True) as (folder, name):
            _replace(folder, name, content.encode())
        return f"Wrote {len(content):,} characters to {path}."

    def edit(self, path: str, old_text: str, new_text: str, replace_all: bool) -> str:
        with self._reach(path) as (folder, name):
            data, old, new = _content(folder, name), old_text.encode(), new_text.encode()
            # Reading shows every line end as \n, and the file keeps its own.
            if b"\r\n" in data and (data.count(b"\r\n") == data.count(b"\n") or old not in data):
                old, new = (re.sub(rb"\r?\n", b"\r\n", text) for text in (old, new))
            if not (found := data.count(old)):
                raise Refusal("old_text is not in the file; read it again, and copy the text exactly")
            if found > 1 and not replace_all:
                raise Refusal(f"old_text is in the file {found} times; give more of it, or set replace_all")
            _require_size(len(data) + found * (len(new) - len(old)))
            _replace(folder, name, data.replace(old, new))
        return f"Replaced {found} in {path}."

    def search(self, path: str, pattern: str, glob: str) -> str:
        try:
            wanted = re.compile(pattern)
        except re.error as error:
            raise Refusal(f"the pattern is no regular expression: {error}") from None
        skipped = 0

        def findings() -> Iterator[str]:
            nonlocal skipped
            for folder, inside in self._files(path):
                file = PurePath(os.path.relpath(self._root / inside, self._start))
                if not any(fnmatch.fnmatchcase(form, glob) for form in (file.name, str(file), f"./{file}")):
                    continue
                if not pattern:
                    yield f"{file}\n"
                    continue
                try:
                    lines = _lines(_content(folder, file.name))
                except (Refusal, OSError):
                    skipped += 1
                    continue
                for number, line in enumerate(lines, 1):
                    if match := wanted.search(line):
                        start = max(match.start() - _MATCH_CHARS // 2, 0)
                        yield f"{file}:{number}: {line[start : start + _MATCH_CHARS].rstrip()}\n"

        page = "".join(_page(findings(), "[there is more; narrow the search]\n")) or "[nothing found]\n"
        return page + (f"[{skipped:,} not searched: links, or binary, huge or unreadable files]" if skipped else "")

    def _files(self, path: str) -> Iterator[tuple[int, PurePath]]:
        """Each file's folder, open, and its path in the workspace."""
        start = self._resolve(path)
        with self._reach(path) as (parent, name):
            if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
                yield parent, start
                return
            with folder_in(parent, [name]) as top, Walk(top, order=lambda name: (name.endswith("/"), name)) as walk:
                # By depth, since a path takes as long to make as it is deep.
                hidden_depths = {len(hidden.parts) - len((self._root / start).parts) - 1 for hidden in self._hidden}
                for entry, is_folder in walk:
                    if walk.depth in hidden_depths and self._is_hidden(start / walk.path):
                        continue
                    if not is_folder:
                        yield walk.folder, start / walk.path
                    elif entry != ".git":
                        with contextlib.suppress(OSError):
                            walk.enter()

    def _is_hidden(self, inside: PurePath) -> bool:
        return any((self._root / inside).is_relative_to(path) for path in self._hidden)

    def _resolve(self, path: str) -> PurePath:
        real = real_path(self._start / path)
        if not real.is_relative_to(self._root):
            raise Refusal("it is outside the workspace")
        if self._is_hidden(inside := real.relative_to(self._root)):
            raise Refusal("it is hidden from workers")
        return inside

    @contextlib.contextmanager
    def _reach(self, path: str, *, making: bool = False) -> Iterator[tuple[int, str]]:
        """The open folder that holds `path`, and its name there."""
        inside = self._resolve(path)
        with folder_in(self._root, inside.parent.parts, create=making) as folder:
            yield folder, inside.name or "."


def _require_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise Refusal("the file tools take files of up to 32 MiB (max_file_bytes); use a command")


def _content(folder: int, name: str) -> bytes:
    with plain_file(folder, name) as descriptor:
        _require_size((found := os.fstat(descriptor)).st_size)
        with open(descriptor, "rb", closefd=False) as file:
            data = file.read(found.st_size)
    if b"\0" in data:
        raise Refusal("it is binary, or text that is not UTF-8")
    return data


def _lines(data: bytes) -> list[str]:
    return io.StringIO(data.decode("utf-8-sig", errors="replace"), newline=None).readlines()


def _page(lines: Iterable[str], when_full: str = "") -> list[str]:
    page: list[str] = []
    room_chars = PAGE_CHARS
    for line in lines:
        if len(line) > room_chars:
            if not page:
                return [f"{line[:room_chars]}\n[the line goes on for {len(line) - room_chars:,} characters]\n"]
            return [*page, when_full] if when_full else page
        page.append(line)
        room_chars -= len(line)
    return page


def _replace(folder: int, name: str, data: bytes) -> None:
    """The file is the old one or the new one, whenever this is killed. Another name for the old one keeps it."""
    try:
        if not stat.S_ISREG((old := os.lstat(name, dir_fd=folder)).st_mode):
            raise NotPlain(name)
        mode = stat.S_IMODE(old.st_mode)
    except FileNotFoundError:
        mode = None
    if mode is not None and not mode & 0o222:
        raise Refusal("it is read-only")
    draft = f".covey-{os.urandom(8).hex()}"
    try:
        with plain_file(folder, draft, NEW_FILE) as descriptor:
            if mode is not None:
                os.fchmod(descriptor, mode)
            with open(descriptor, "wb", closefd=False) as file:
                file.write(data)
            os.fsync(descriptor)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def main() -> None:
    order = json.load(sys.stdin)
    workspace = Workspace(order["root"], order["hidden"], order["start"])
    actions: dict[str, Callable[..., str]] = {
        "ReadFile": workspace.read,
        "WriteFile": workspace.write,
        "EditFile": workspace.edit,
        "SearchFiles": workspace.search,
    }
    try:
        sys.stdout.write(actions[order["action"]](**order["arguments"]))
    except (Refusal, OSError, ValueError) as error:
        sys.exit(f"{order['arguments']['path'][:_MATCH_CHARS]}: {getattr(error, 'strerror', None) or error}")
