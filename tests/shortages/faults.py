"""Runs inside a node, as its `python` workers, and makes each place in the node's code meet a shortage once.

A call that needs a resource fails if any line of Covey that led to it has not yet seen one fail. Git also fails after
each of its commands has done its work, which is the most that a failed one can leave behind.
"""

import errno
import itertools
import json
import os
import sys
import tempfile
import threading

import covey
import covey_node
from covey.backoff import Backoff
from covey.errors import CoveyError, StorageFailed, Unavailable
from covey.git import Repository
from covey.shortage import shortage_in
from covey_node import shortages
from covey_node.worktrees import transfers

_SOURCES = (os.path.dirname(covey.__file__), os.path.dirname(covey_node.__file__))
_CAN_MEET = {
    "open": (errno.EMFILE, errno.ENOSPC, errno.ENOMEM),
    "os.scandir": (errno.EMFILE,),
    "os.listdir": (errno.ENFILE,),
    "os.mkdir": (errno.ENOSPC, errno.EDQUOT),
    "os.rename": (errno.ENOSPC,),
    "os.link": (errno.ENOSPC,),
    "os.symlink": (errno.ENOSPC,),
    "os.fsync": (errno.ENOSPC,),
    "socket.__new__": (errno.EMFILE,),
    "subprocess.Popen": (errno.EAGAIN, errno.ENOMEM),
    "git": (errno.ENOSPC,),
}
_SPARED = (
    # The node's own measurements.
    *("shortage.py", "shortages.py"),
    # What cannot be removed is put aside, and removed later.
    *("trash.py", "removing.py"),
    # A cache that cannot be copied is fetched anew, and a stream that ends early is asked for again.
    *("caching.py", "mirroring.py", "spool.py:chunks"),
    # Until it is known whether there is a sandbox, work is started in one.
    *("sandbox.py:bubblewrap_fault", "levels.py"),
    # A command that gets no cgroup is held by rlimits, and a group that cannot be read is only removed.
    *("cgroups.py", "limits.py:can_rank"),
    # Python's own. A spawn that needs more descriptors follows each `glob` at once.
    *("<frozen importlib._bootstrap>", "linecache.py", "glob.py"),
)


class Faults:
    def __init__(self):
        self.armed, self._turns, self._lock = False, itertools.count(), threading.Lock()
        self.begin()
        sys.addaudithook(self._meet)
        _after(os, "fsync", lambda *_: self._meet("os.fsync"))
        _after(Repository, "_require_success", lambda *_: self._meet("git"))
        _after(shortages.Shortages, "confirm", lambda _, shortage: self._heard(shortage.message))
        # A call is refused as `unavailable`, and its caller tries again.
        _after(CoveyError, "to_refusal", self._refused)
        # Or it would go on to its second way, and succeed.
        tempfile._O_TMPFILE_WORKS = False
        shortages._BACKOFF = transfers._BACKOFF = Backoff((0,))

    def begin(self):
        self.places, self.unheard, self._passed = 0, [], set()

    def _meet(self, event, arguments=()):
        if not (self.armed and event in _CAN_MEET) or (event == "open" and isinstance(arguments[0], int)):
            return
        # What cleans up after one fault would only hide it behind another.
        if shortage_in(sys.exception()):
            return
        if event == "os.mkdir" and os.access(arguments[0], os.F_OK, dir_fd=None if arguments[2] < 0 else arguments[2]):
            return
        if event == "socket.__new__" and arguments[1] not in (2, 10):
            return
        frames, frame = [], sys._getframe()
        while frame := frame.f_back:
            frames.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        # Only what the step was called by is the same for the measurements and for the step itself.
        inner = itertools.takewhile(lambda at: at[2] != "outlasted", frames)
        if any(file.endswith(_SPARED) or f"{file}:{name}".endswith(_SPARED) for file, _, name in inner):
            return
        ours = [f"{os.path.basename(file)}:{name}:{line}" for file, line, name in frames if file.startswith(_SOURCES)]
        place = " < ".join([event, *ours])
        with self._lock:
            if not ours or (lines := {(event, ours[0]), *((event == "git", at) for at in ours)}) <= self._passed:
                return
            self._passed |= lines
            self.places += 1
            self.unheard.append(place)
        number = _CAN_MEET[event][next(self._turns) % len(_CAN_MEET[event])]
        raise OSError(number, f"{os.strerror(number)} at [{place}]")

    def _refused(self, refusal):
        if isinstance(refusal, Unavailable | StorageFailed):
            self._heard(refusal.message)

    def _heard(self, message):
        self.unheard = [place for place in self.unheard if f"[{place}]" not in message]


def _after(owner, name, then):
    original = getattr(owner, name)

    def both(*arguments):
        answer = original(*arguments)
        then(*arguments)
        return answer

    setattr(owner, name, both)


_faults = []


async def control(turn):
    """`arm`, or `report`: how many places failed, and those whose error never came to be waited out."""
    if not _faults:
        _faults.append(Faults())
    (faults,) = _faults
    faults.armed = turn.prompt == "arm"
    answer = json.dumps({"places": faults.places, "unheard": faults.unheard})
    faults.begin()
    return answer
