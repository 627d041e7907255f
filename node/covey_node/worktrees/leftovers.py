"""Records what is in a checkout before a worker has had it, so that none of it is taken for work."""

import asyncio
import hashlib
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

from covey.git import BRANCH_PREFIX
from covey_node.worktrees import litter, survey
from covey_node.worktrees.sidecar import Record, Sidecar, pattern_for, read, stamp
from covey_node.worktrees.survey import ABSENT, entry_of
from covey_node.worktrees.touched import Touched

# A folder with more files is ignored whole, since git tries every rule on every path.
_MAX_RULES_FOR_A_FOLDER = 200
_MAX_SETTINGS_BYTES = 64 * 1024
_CONVERTED = (":(attr:text)", ":(attr:!text eol=lf)", ":(attr:!text eol=crlf)")


async def spare_old_line_endings(checkout: Touched, sidecar: Sidecar) -> None:
    """A file that was committed with CRLF before a `text` attribute covered it counts as changed from the start."""
    lines = await checkout.listing("ls-files", "-z", "--eol", "--", *_CONVERTED)
    if paths := [line.split("\t", 1)[1] for line in lines if line.startswith(("i/crlf", "i/mixed"))]:
        # Under `auto`, git leaves such a file as it is until someone asks to renormalize it.
        sidecar.add_rules("attributes", (f"{pattern_for(path)} text=auto" for path in paths))
        for path in paths:
            (checkout.path / path).unlink(missing_ok=True)
        await checkout.listing("checkout-index", "-z", "-u", "--stdin", given=paths)


async def spare_files_older_than_lfs(checkout: Touched, sidecar: Sidecar) -> None:
    """The same holds for a file that was committed whole before a `filter=lfs` attribute covered it."""
    if not sidecar.has_lfs:
        return
    lines = await checkout.listing("ls-files", "-z", "--stage", "--", ":(attr:filter=lfs)")
    blobs = {line.split("\t", 1)[1]: line.split()[1] for line in lines if line.startswith("100")}
    pointers, described = await checkout.pointers(blobs.values()), await checkout.describe(blobs.values())
    if paths := [path for path, blob in blobs.items() if blob not in pointers and described[blob][1]]:
        sidecar.add_rules("attributes", (f"{pattern_for(path)} !filter" for path in paths))


async def record_of(checkout: Touched, tips: Iterable[str]) -> Record:
    own = (f"refs/heads/{BRANCH_PREFIX}", "refs/stash")
    refs = {
        name: target for name, target in (await survey.refs_of(checkout)).by_name.items() if not name.startswith(own)
    }
    record = Record(began_at=int(time.time()), refs=refs, tips=list(tips))
    if os.path.lexists(checkout.path / ".gitmodules"):
        record.submodules = (await survey.index_of(checkout)).submodules
    return record


async def add_setup(record: Record, checkout: Touched, git: Touched, sidecar: Sidecar, commit: str) -> None:
    """`git` has its HEAD at `commit`, where the checkout stood before `setup` ran."""
    top, index = checkout.path, await survey.index_of(git)
    status = await survey.status_of(git, whole_folders=True)
    inside = await survey.submodules_of(checkout, record, index.submodules)
    record.submodules |= inside.heads
    others = await survey.written(top, Record(), [*status.ignored, *inside.untracked, *inside.ignored])
    for path in status.untracked:
        files = await survey.written(top, Record(), [path])
        whole = not 0 < len(files) <= _MAX_RULES_FOR_A_FOLDER or any(file.endswith("/.git") for file in files)
        record.made += [path.rstrip("/")] if whole else files
        others += files
    if record.made:
        sidecar.add_rules("exclude", map(pattern_for, record.made))
        # What is left are caches, in a folder where a worker may yet add files of its own.
        caches = {_outermost_cache(path) for path in (await survey.status_of(git)).untracked}
        sidecar.add_rules("exclude", map(pattern_for, caches))
        record.made += caches
    if changed := list({*status.changed, *index.overlooked} - index.submodules.keys()):
        scratch = await sidecar.index_of(git, commit)
        await scratch.listing("update-index", "-z", "--add", "--remove", "--replace", "--stdin", given=changed)
        words = await scratch.listing("diff-index", "--cached", "-z", "--no-renames", commit, "--")
        for facts, path in zip(words[::2], words[1::2], strict=True):
            old_mode, mode, old, new, _ = facts[1:].split()
            record.changed[path] = [entry_of(old_mode, old), entry_of(mode, new)]
    record.stamps = {path: stamp(top / path) for path in (*others, *changed, *inside.changed, *record.made)}
    record.stamps |= {
        path: stamp(top / path) for path in await survey.out_of_sight(top, [*status.ignored, *record.made])
    }
    made = await asyncio.to_thread(_object_ids, top, others, "sha1" if len(commit) == 40 else "sha256")
    contents = {f"{name} {os.path.basename(path)}": ABSENT for path, name in made.items()}
    contents |= {new.split()[1]: old for old, new in record.changed.values() if new}
    # A copy of a file that is committed tells nothing new.
    committed = {entry.id for entry in await git.entries(commit)} if contents else set()
    record.contents = {name: old for name, old in contents.items() if name.split()[0] not in committed}


def _object_ids(top: Path, paths: Iterable[str], algorithm: str) -> dict[str, str]:
    """Of the links, and of the files that are small enough to be settings."""
    ids = {}
    for path in paths:
        if not os.path.lexists(top / path):
            continue
        found = os.lstat(top / path)
        if stat.S_ISLNK(found.st_mode):
            data = os.fsencode(os.readlink(top / path))
        else:
            data = read(top, path) if found.st_size <= _MAX_SETTINGS_BYTES else b""
        if data:
            ids[path] = hashlib.new(algorithm, b"blob %d\0%s" % (len(data), data)).hexdigest()
    return ids


async def without_setup(git: Touched, sidecar: Sidecar, record: Record, path: str, entry: str) -> str | None:
    """The entry of a file that `setup` changed, with only the worker's changes. None if they cannot be told apart."""
    before, after = record.changed[path]
    if entry == after:
        return before
    if ABSENT in (before, after, entry):
        return entry
    files = [sidecar.git_dir / name for name in ("worker", "setup", "original")]
    for file, each in zip(files, (entry, after, before), strict=True):
        with file.open("wb") as out:
            await git.run("cat-file", "blob", each.split()[1], into=out, max_bytes=1 << 40)
    if await git.ask("merge-file", "--quiet", *map(os.fspath, files)) is None:
        return None
    mode = before.split()[0] if entry.split()[0] == after.split()[0] else entry.split()[0]
    return f"{mode} {await git.run('hash-object', '-w', '--no-filters', str(files[0]))}"


def _outermost_cache(path: str) -> str:
    names = path.rstrip("/").split("/")
    return "/".join(names[: next((n for n, name in enumerate(names, 1) if litter.is_cache(name)), len(names))])
