"""The limit on open files: a node takes what it can get, and its commands get what it was started with."""

import contextlib
import resource

_MOST = 65_536

# Programs that use select(), or close every descriptor in turn, count on it.
USUAL_LIMITS = resource.getrlimit(resource.RLIMIT_NOFILE)


def limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST if soft == resource.RLIM_INFINITY else min(soft, _MOST)


def raise_limit() -> None:
    _, hard = USUAL_LIMITS
    wanted = _MOST if hard == resource.RLIM_INFINITY else min(hard, _MOST)
    if wanted > limit():
        # macOS may allow less than its hard limit says.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
