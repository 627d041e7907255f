"""Landlock's own calls and rights, and the ABI with which each came."""

import ctypes
import os
import stat
import struct

# The ABIs that first hold these. Below the first, no file can be moved to another folder.
LEAST_ABI, TRUNCATE_ABI, TCP_ABI, IOCTL_ABI, SCOPE_ABI, UNIX_ABI, UDP_ABI = 2, 3, 4, 5, 6, 9, 10

_EXECUTE, _WRITE_FILE, _READ_FILE, LIST, _MAKE_CHAR = (1 << bit for bit in (0, 1, 2, 3, 6))
_MAKE_BLOCK, _TRUNCATE, _IOCTL, _RESOLVE_UNIX = (1 << bit for bit in (11, 14, 15, 16))
_ALL = (1 << 17) - 1
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL

READ = _EXECUTE | _READ_FILE | LIST
WRITE = _ALL & ~(_MAKE_CHAR | _MAKE_BLOCK | _IOCTL | _RESOLVE_UNIX)
DEVICE = _OF_FILES

_CONNECT_TCP, _BIND_AND_SEND_UDP, _ABSTRACT_SOCKETS_AND_SIGNALS = 0b10, 0b1100, 0b11
_CREATE, _ADD_RULE, _RESTRICT, _PATH_RULE, _PORT_RULE, _VERSION = 444, 445, 446, 1, 2, 1
_NO_NEW_PRIVS, _CAPABILITIES_V3 = 38, 0x20080522

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def kernels_abi() -> int:
    return checked(libc.syscall(_CREATE, None, ctypes.c_size_t(0), _VERSION))


def drop_privileges() -> None:
    """For good: with no new privileges, not even root gets its capabilities back from a program."""
    checked(libc.prctl(_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    checked(libc.capset(ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0)), bytes(24)))


def make(abi: int, grants: dict[str, int], ports: set[int] | None) -> int:
    """A ruleset's descriptor. `grants` has rights by real path, and `ports` is None where the network is left open."""
    files = _ALL
    for right, since in ((_TRUNCATE, TRUNCATE_ABI), (_IOCTL, IOCTL_ABI), (_RESOLVE_UNIX, UNIX_ABI)):
        files &= ~(right * (abi < since))
    network = 0 if ports is None else _CONNECT_TCP * (abi >= TCP_ABI) | _BIND_AND_SEND_UDP * (abi >= UDP_ABI)
    handled = struct.pack("3Q", files, network, _ABSTRACT_SOCKETS_AND_SIGNALS * (abi >= SCOPE_ABI))
    ruleset = checked(libc.syscall(_CREATE, handled, ctypes.c_size_t(len(handled)), 0))
    for path, rights in grants.items():
        _grant(ruleset, path, rights, files)
    for port in ports if ports and network else ():
        checked(libc.syscall(_ADD_RULE, ruleset, _PORT_RULE, struct.pack("2Q", _CONNECT_TCP, port), 0))
    return ruleset


def enter(ruleset: int) -> None:
    drop_privileges()
    checked(libc.syscall(_RESTRICT, ruleset, 0))


def _grant(ruleset: int, path: str, rights: int, handled: int) -> None:
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    try:
        mode = os.fstat(fd).st_mode
        if stat.S_ISSOCK(mode):
            rights = _RESOLVE_UNIX
        elif not stat.S_ISDIR(mode):
            rights &= _OF_FILES
        # Since the path was chosen, another turn may have put a link on the way to it.
        if rights & handled and os.readlink(f"/proc/self/fd/{fd}") == path:
            checked(libc.syscall(_ADD_RULE, ruleset, _PATH_RULE, struct.pack("=Qi", rights & handled, fd), 0))
    finally:
        os.close(fd)
