"""What a store lacks of a base: finding that out, taking it in, and writing it for a peer."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO

from covey.errors import GitFailed, NotFound
from covey.git import STRICTLY, lines_of
from covey.outlines import MAX_OUTLINE_BYTES, tips_of
from covey.v1.coding_pb2 import Base
from covey.v1.outline_pb2 import Lack
from covey_node.worktrees.stores import ObjectStore


def is_none(store: ObjectStore, base: Base) -> bool:
    """Whether the store is known to have all of a base, without asking git."""
    if base.move.start and not store.has_kept(base.move.start):
        return False
    return _mark_of(store, base).exists() if base.outline else store.has_kept(base.commit)


async def of(store: ObjectStore, base: Base) -> Lack | None:
    """What the store must be sent next of a base. None once it has all."""
    lack = await _of_commit(store, base)
    if lack is None and base.move.start and not await store.holds(base.move.start):
        return Lack(objects=[base.move.start])
    return lack


async def _of_commit(store: ObjectStore, base: Base) -> Lack | None:
    if not base.outline:
        return None if await store.holds(base.commit) else Lack(objects=[base.commit])
    if _mark_of(store, base).exists():
        return None
    if not store.outline_file(base).exists():
        return Lack(outline=True)
    outline = store.outline(base)
    tips, commits = tips_of(outline), [part.commit for part in outline.parts]
    present = await store.describe(tips)
    objects = [tip for tip in tips if tip not in present]
    if outline.partial and not objects:
        objects = await store.missing_from(commits)
    large_files = [oid for oid in outline.large_files if not store.large.path(oid).exists()]
    if objects or large_files:
        return Lack(objects=objects, large_files=large_files)
    # A strict `index-pack` has seen to it that an object is only here with all that it leads to.
    if store.is_unchecked:
        depth = () if outline.partial else ("--objects",)
        await store.run("rev-list", "--quiet", *depth, "--stdin", "--not", "--all", stdin=lines_of(tips))
    branches = {ref.id for part in outline.parts for ref in part.refs if not ref.name.startswith(b"refs/tags/")}
    await store.keep(commits, seen=branches.difference(commits))
    _mark_of(store, base).touch()
    return None


async def haves_for(store: ObjectStore, base: Base, lack: Lack) -> Sequence[str]:
    """A file that a partial clone has fetched late lies in history that is here, and must be sent all the same."""
    is_history = lack.objects and lack.objects[0] in (base.commit, base.move.start, *tips_of(store.outline(base)))
    return await store.haves() if is_history else []


async def take(store: ObjectStore, base: Base, name: str, file: IO[bytes]) -> None:
    """A file that was sent for a lack. The user's history may be malformed, where no checkout is made of it."""
    if name == base.outline:
        file.seek(0)
        return store.put_outline(base, file.read(MAX_OUTLINE_BYTES + 1))
    if not store.outline(base).partial:
        try:
            return await store.read_objects(file, STRICTLY)
        except GitFailed as error:
            if "fsck error" not in error.message:
                raise
    store.mark_unchecked()
    return await store.read_objects(file)


async def write(
    store: ObjectStore, base: Base, lack: Lack, haves: Sequence[str], out: IO[bytes], max_bytes: int
) -> None:
    """What a peer lacks of a base, and nothing of any other."""
    outline = store.outline(base)
    if lack.outline:
        out.write(store.outline_file(base).read_bytes())
        return
    strange = set(lack.objects).difference([base.commit, base.move.start or base.commit, *tips_of(outline)])
    for part in outline.parts if strange else ():
        strange -= {entry.id for entry in await store.entries(part.commit, "-t")}
        strange.discard(await store.run("rev-parse", f"{part.commit}^{{tree}}"))
    if strange or set(lack.large_files).difference(outline.large_files):
        raise NotFound("what was asked for is no part of that task's base")
    if lack.objects:
        await store.write_objects(lack.objects, haves, out, max_bytes, partial=outline.partial)
    else:
        await store.write_large_files({oid: store.large.path(oid) for oid in lack.large_files}, out, max_bytes)


def _mark_of(store: ObjectStore, base: Base) -> Path:
    return store.outline_file(base).with_suffix(".whole")
