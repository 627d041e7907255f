"""A script that makes sockets inside a sandbox's network and hands them to the node, which then serves them.

So nothing has to run in the sandbox. Only a process with one thread may enter a user namespace, and it cannot leave
again, so the node starts this once, with a socket as its standard input, and it forks for each request. A request is
one byte with two descriptors: a socket to the node, which holds the marshalled addresses and ports, and the network
namespace. Each answer on that socket is one descriptor, or an errno. First come a raw socket that sees how each TCP
handshake ends, and the network's counters, then a listener for each address.
"""

import contextlib
import ctypes
import errno
import fcntl
import marshal
import os
import signal
import socket
import struct

_libc = ctypes.CDLL(None, use_errno=True)
_NS_GET_USERNS, _SIOCSIFADDR, _SIOCSIFNETMASK = 0xB701, 0x8916, 0x891C
_IP_FREEBIND, _SO_ATTACH_FILTER = 15, 26
_MAX_REQUEST_BYTES = 1 << 17
_BACKLOG = 1024
# Classic BPF: of TCP packets, keep the headers of those with SYN and ACK, and of resets with the sequence number 0.
_HANDSHAKES = (
    (0xB1, 0, 0, 0),  # X = the length of the IP header
    (0x50, 0, 0, 13),  # A = the flags
    (0x54, 0, 0, 0x16),  # A &= ACK | RST | SYN
    (0x15, 3, 0, 0x12),
    (0x15, 0, 3, 0x14),
    (0x40, 0, 0, 4),  # A = the sequence number
    (0x15, 0, 1, 0),
    (0x06, 0, 0, 80),  # keep
    (0x06, 0, 0, 0),  # drop
)


def _enter(network_fd: int) -> None:
    owner_fd = fcntl.ioctl(network_fd, _NS_GET_USERNS)
    is_own = os.fstat(owner_fd).st_ino == os.stat("/proc/self/ns/user").st_ino
    for fd in [network_fd] if is_own else [owner_fd, network_fd]:
        if _libc.setns(fd, 0):
            raise OSError(ctypes.get_errno(), "cannot enter the sandbox's network")


def _handshakes() -> socket.socket:
    try:
        watcher = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    except PermissionError:
        return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)  # Root, in a container that keeps this from it.
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in _HANDSHAKES))
    watcher.setsockopt(
        socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(_HANDSHAKES), ctypes.addressof(program))
    )
    return watcher


def _listener(number: int, address: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    if not (address.startswith("127.") or address == "::1"):
        _give_to_loopback(listener, number, socket.inet_pton(listener.family, address))
    # bwrap may not have brought the interface up yet.
    listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
    listener.bind((address, port))
    listener.listen(_BACKLOG)
    return listener


def _give_to_loopback(any_socket: socket.socket, number: int, packed: bytes) -> None:
    with contextlib.suppress(FileExistsError):
        if any_socket.family == socket.AF_INET6:
            fcntl.ioctl(any_socket, _SIOCSIFADDR, struct.pack("16sIi", packed, 128, socket.if_nametoindex("lo")))
            return
        for call, value in ((_SIOCSIFADDR, packed), (_SIOCSIFNETMASK, b"\xff" * 4)):
            fcntl.ioctl(any_socket, call, struct.pack("16sH2x4s16x", b"lo:%d" % number, socket.AF_INET, value))


def _serve(node: socket.socket, network_fd: int, places: list[tuple[str, int]]) -> None:
    _enter(network_fd)
    for fd in (_handshakes().detach(), os.open("/proc/self/net/snmp", os.O_RDONLY)):
        socket.send_fds(node, [b"0"], [fd])
    for number, (address, port) in enumerate(places):
        try:
            with _listener(number, address, port) as listener:
                socket.send_fds(node, [b"0"], [listener.fileno()])
        except OSError as error:
            _refuse(node, error)


def _refuse(node: socket.socket, error: OSError) -> None:
    with contextlib.suppress(OSError):
        node.send(b"%d" % (error.errno or errno.ECANCELED))


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while fds := socket.recv_fds(requests, 1, 2)[1]:
        child = -1
        with socket.socket(fileno=fds[0]) as node:
            try:
                # Left unread, it would turn the errno of a failed fork into a reset.
                places = marshal.loads(node.recv(_MAX_REQUEST_BYTES))
                if not (child := os.fork()):
                    _serve(node, fds[1], places)
            except OSError as error:
                _refuse(node, error)
            finally:
                if not child:
                    os._exit(0)
        os.close(fds[1])


if __name__ == "__main__":
    main()
