"""Refuses an outline that would have a checkout written with anything but refs and ids."""

import re

from google.protobuf.message import DecodeError

from covey import lfs
from covey.errors import InvalidArgument
from covey.git import COMMIT
from covey.outlines import MAX_OUTLINE_BYTES, boundary_of, cut_of, tips_of
from covey.v1.coding_pb2 import Base
from covey.v1.outline_pb2 import Outline

# What `git check-ref-format` refuses.
_NO_REF = re.compile(rb"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$")


def checked(data: bytes, base: Base) -> Outline:
    try:
        outline = Outline.FromString(data if len(data) <= MAX_OUTLINE_BYTES else b"")
    except DecodeError:
        raise InvalidArgument("the outline of the base cannot be read") from None
    if not outline.parts or (outline.parts[0].commit, cut_of(outline)) != (base.commit, base.cut):
        raise InvalidArgument("the outline is not that of its base")
    ids = (*tips_of(outline), *boundary_of(outline))
    are_ids = all(COMMIT.fullmatch(each) and len(each) == len(base.commit) for each in ids)
    if not (are_ids and all(map(lfs.OID.fullmatch, outline.large_files))):
        raise InvalidArgument("the outline of the base has an id that is none")
    for part in outline.parts:
        others = filter(None, (part.upstream, *(ref.target for ref in part.refs)))
        for name in (*(ref.name for ref in part.refs), *others):
            if not name.startswith(b"refs/") or _NO_REF.search(name):
                raise InvalidArgument(f"the outline of the base names {name[:80]!r}, which is no ref")
    return outline
