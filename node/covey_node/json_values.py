"""Counts the values of a JSON text before it is parsed: millions of tiny ones cost far more than their bytes."""

import json

from covey.limits import KIB
from covey_node.pacing import one_slice

# The largest plan has fewer.
MAX_VALUES = 1_000_000

_COUNTED_BYTES = 64 * KIB


async def has_too_many(user: str, text: bytes | bytearray, most: int = MAX_VALUES) -> bool:
    """Each value follows a comma or an opening bracket that is outside any string."""
    if len(text) <= most:
        return False
    if (encoding := json.detect_encoding(text)) not in ("utf-8", "utf-8-sig"):
        text = text.decode(encoding, "replace").encode()
    values, quotes, escape = 0, 0, b""
    for at in range(0, len(text), _COUNTED_BYTES):
        async with one_slice(user):
            piece = (escape + text[at : at + _COUNTED_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
            parts, escape = piece.split(b'"'), b"\\" * piece.endswith(b"\\")
            outside = b"0".join(parts[quotes % 2 :: 2])
            values += sum(map(outside.count, b",[{")) - outside.count(b"[]") - outside.count(b"{}")
            quotes += len(parts) - 1
        if values > most:
            return True
    return False
