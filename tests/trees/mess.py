"""Leaves everything awkward in each folder that it is given. It is also a program for workers and checks to run."""

import contextlib
import os
import socket
import stat
import sys

DEPTH = 1100
HOLES_BYTES = 2**40
LINKS = 1100
NOT_UTF8 = os.fsdecode(b"caf\xe9\n.txt")


def write(path, text="x"):
    with open(path, "w") as file:
        file.write(text)


@contextlib.contextmanager
def inside(folder):
    before = os.open(".", os.O_RDONLY)
    try:
        os.chdir(folder)
        yield
    finally:
        os.chdir(before)
        os.close(before)


def dig():
    """Ends at the bottom."""
    for _ in range(DEPTH):
        with contextlib.suppress(FileExistsError):
            os.mkdir("deep")
        os.chdir("deep")


def make(folder, outside="/usr"):
    os.makedirs(folder, exist_ok=True)
    with inside(folder):
        # Past both the recursion limit and PATH_MAX.
        with inside("."):
            dig()
            write("bottom.txt", "needle")
        for mode in (0o000, 0o555, 0o444, 0o111):
            os.makedirs(f"mode-{mode:o}/inner")
            write(f"mode-{mode:o}/inner/file")
            for path in (f"mode-{mode:o}/inner/file", f"mode-{mode:o}/inner", f"mode-{mode:o}"):
                os.chmod(path, mode)
        os.mkfifo("fifo")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("socket")
        with contextlib.suppress(PermissionError):
            os.mknod("device", stat.S_IFCHR | 0o600, os.stat("/dev/zero").st_rdev)
        os.symlink("loop", "loop")
        os.symlink(outside, "out")
        os.mkdir("chain")
        for number in range(LINKS):
            os.symlink(str(number + 1), f"chain/{number}")
        write("linked", "shared")
        os.link("linked", "chain/linked")
        with open("sparse", "wb") as file:
            file.seek(HOLES_BYTES // 2)
            file.write(b"middle")
            file.truncate(HOLES_BYTES)
        write(NOT_UTF8)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        make(each)
