"""Says one serialized list in terms of another, so that a peer gets only the entries that it lacks."""

from collections.abc import Iterator

from covey.limits import MAX_MESSAGE_BYTES
from covey.v1.mesh_pb2 import RosterPatch

_VARINT, _WITH_LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def between(old: bytes, new: bytes, base_version: int) -> RosterPatch:
    places = {old[start:end]: start for start, end in _fields(old)}
    patch = RosterPatch(base_version=base_version)
    piece = patch.pieces.add()
    for start, end in _fields(new):
        field = new[start:end]
        if (place := places.get(field)) is None:
            piece.added += field
        elif place == piece.start + piece.length and not piece.added:
            piece.length += len(field)
        else:
            piece = patch.pieces.add(start=place, length=len(field))
    return patch


def apply(old: bytes, patch: RosterPatch) -> bytes:
    """Only the list's signature says whether the result is right."""
    if sum(piece.length + len(piece.added) for piece in patch.pieces) > min(
        len(old) + patch.ByteSize(), MAX_MESSAGE_BYTES
    ):
        return b""
    return b"".join(old[piece.start : piece.start + piece.length] + piece.added for piece in patch.pieces)


def _fields(data: bytes) -> Iterator[tuple[int, int]]:
    """Where each field of a protobuf message starts and ends. Each member and each user is one."""
    start = 0
    while start < len(data):
        tag, end = _varint(data, start)
        if (kind := tag & 7) in (_VARINT, _WITH_LENGTH):
            value, end = _varint(data, end)
            end += value if kind == _WITH_LENGTH else 0
        else:
            end += _FIXED_BYTES.get(kind, len(data))
        yield start, end
        start = end


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1
