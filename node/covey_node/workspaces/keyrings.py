"""A seccomp filter that closes the kernel's keyrings, which hold the account's tickets and logins in any namespace."""

import errno
import struct

# By seccomp's number for a kind of program, the number of `add_key`. `request_key` and `keyctl` follow it.
_ADD_KEY = {
    0xC000003E: 248,  # x86-64
    0x40000003: 286,  # i386
    0xC00000B7: 217,  # ARM64
    0x40000028: 309,  # ARM
    0xC00000F3: 217,  # RISC-V
    0xC0000015: 269,  # POWER
    0x80000016: 278,  # s390x
}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ABSENT, _WITHOUT_X32_BIT = 0x7FFF0000, 0x00050000 | errno.ENOSYS, 0xBFFFFFFF


def _program() -> bytes:
    steps = [(_LOAD, 0, 0, 4)]
    for kind, first in _ADD_KEY.items():
        steps += [(_IF_EQUAL, 0, 6, kind), (_LOAD, 0, 0, 0), (_AND, 0, 0, _WITHOUT_X32_BIT)]
        steps += [(_IF_AT_LEAST, 0, 2, first), (_IF_AT_LEAST, 1, 0, first + 3)]
        steps += [(_RETURN, 0, 0, _ABSENT), (_RETURN, 0, 0, _ALLOW)]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, (_RETURN, 0, 0, _ALLOW)])


CLOSED = _program()
