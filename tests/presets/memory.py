"""Searches the memory of running processes."""

import contextlib
import mmap
import os
import re
from pathlib import Path

_REGION = re.compile(r"^(\w+)-(\w+) r.*?^Anonymous: +(\d+)", re.MULTILINE | re.DOTALL)
_PAGES_AT_ONCE = 1 << 20


def holders(processes, *words):
    """For each word, the names of the processes that hold it, in ASCII or as JavaScript's wide strings."""
    found = {word: [] for word in words}
    for process in processes:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            name = Path(f"/proc/{process.pid}/comm").read_text().strip()
            for piece in _written(process.pid):
                for word in words:
                    if name not in found[word] and (word.encode() in piece or word.encode("utf-16-le") in piece):
                        found[word].append(name)
    return found


def _written(pid):
    """Only the pages that are in use, since some runtimes reserve many gigabytes."""
    regions = _REGION.findall(Path(f"/proc/{pid}/smaps").read_text())
    with open(f"/proc/{pid}/mem", "rb", 0) as memory, open(f"/proc/{pid}/pagemap", "rb", 0) as pages:
        for start, end in (
            (int(a, 16) // mmap.PAGESIZE, int(b, 16) // mmap.PAGESIZE) for a, b, kib in regions if int(kib)
        ):
            for first in range(start, end, _PAGES_AT_ONCE):
                # The top byte of a page's entry says whether it is present or swapped.
                flags = os.pread(pages.fileno(), 8 * min(_PAGES_AT_ONCE, end - first), 8 * first)[7::8]
                for run in re.finditer(rb"[\x40-\xff]+", flags):
                    # It may have been given back meanwhile.
                    with contextlib.suppress(OSError):
                        yield os.pread(
                            memory.fileno(), len(run[0]) * mmap.PAGESIZE, (first + run.start()) * mmap.PAGESIZE
                        )
