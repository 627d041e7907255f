"""Which founder may sign a list of members and users, and which of two lists counts.

A founder names the next in a mandate, and a list carries all mandates since the mesh's first CA. A version is, from its
high bits down, the founder's term, a count of changes, a count of minor edits since, and the microsecond of signing.
The last two are for a founder's restored copy: its minor edits outrank no change that it has forgotten, and it repeats
no version.
"""

from typing import NamedTuple

from covey.mesh import certificates
from covey.v1.mesh_pb2 import Mandate, Roster, SignedRoster, Succession

_MOMENT_BITS, _CHANGE_SHIFT, _TERM_SHIFT = 16, 24, 48
# SQLite's integers have a sign.
MAX_TERM = 2**15 - 1
_AT_ONCE = 2**16
# No protobuf message starts with a zero, so what is signed here cannot pass for a list.
_MANDATE, _ACCEPTANCE = b"\0covey mandate ", b"\0covey acceptance "


class Rank(NamedTuple):
    """The greater counts. Where two lines of founders part, `path` compares the step at which they do."""

    path: tuple[int, ...]
    seniority: float
    version: int


def term_of(roster: Roster) -> int:
    return roster.version >> _TERM_SHIFT


def begin_term(roster: Roster, term: int) -> None:
    roster.version = term << _TERM_SHIFT


def mandate_of(succession: Succession) -> Mandate:
    return Mandate.FromString(succession.mandate)


def rank_of(roster: Roster) -> Rank:
    if not roster.version:
        return Rank((), 0, 0)
    steps = (_step(mandate_of(each)) for each in roster.successions)
    return Rank((*steps, term_of(roster)), -roster.begun_at, roster.version)


def _step(mandate: Mandate) -> int:
    """A founder that gave up its place has said its last word, whatever an old copy of it does about standbys."""
    return mandate.term + _AT_ONCE * mandate.at_once


def authorities(roster: Roster) -> list[bytes]:
    """The CA certificates of the founders after the first, the latest first."""
    return [mandate_of(each).authority for each in reversed(roster.successions)]


def authority_of(roster: Roster, first: bytes) -> bytes:
    return mandate_of(roster.successions[-1]).authority if roster.successions else first


def sign(roster: Roster, key: certificates.Key, now: float, *, minor: bool = False) -> SignedRoster:
    """As the next version."""
    shift = _MOMENT_BITS if minor else _CHANGE_SHIFT
    roster.version = ((roster.version >> shift) + 1 << shift) + int(now * 1e6) % 2**_MOMENT_BITS
    data = roster.SerializeToString()
    return SignedRoster(roster=data, signature=certificates.sign(key, data))


def issue(mandate: Mandate, key: certificates.Key) -> Succession:
    data = mandate.SerializeToString()
    return Succession(mandate=data, signature=certificates.sign(key, _MANDATE + data))


def accept(roster: Roster, key: certificates.Key) -> None:
    """Makes the list's successor its founder."""
    succession = roster.successions.add()
    succession.CopyFrom(roster.successor)
    roster.ClearField("successor")
    succession.begun_from = roster.version
    succession.acceptance = certificates.sign(key, _accepted(succession))
    roster.founder = (mandate := mandate_of(succession)).founder
    begin_term(roster, mandate.term)


def _accepted(succession: Succession) -> bytes:
    return _ACCEPTANCE + succession.begun_from.to_bytes(8) + succession.mandate


def _follows(succession: Succession, authority: bytes) -> bool:
    return certificates.is_signed(authority, _MANDATE + succession.mandate, succession.signature)


def is_genuine(signed: SignedRoster, roster: Roster, first: bytes) -> bool:
    authority = first
    for succession in roster.successions:
        if not _follows(succession, authority):
            return False
        authority = mandate_of(succession).authority
    return certificates.is_signed(authority, signed.roster, signed.signature)


def shared_steps(one: Roster, other: Roster) -> int:
    pairs = list(zip(reversed(authorities(one)), reversed(authorities(other)), strict=False))
    return next((at for at, (left, right) in enumerate(pairs) if left != right), len(pairs))


def may_replace(new: Roster, old: Roster) -> bool:
    """A founder that has been removed still has its key, and must not get to name another successor with it."""
    parts_at = shared_steps(new, old)
    is_barred = parts_at < len(old.successions) and old.successions[parts_at].final
    return rank_of(new) > rank_of(old) and not is_barred


def ends_term(succession: Succession, roster: Roster, first: bytes) -> bool:
    """Whether it shows, with no list around it, that this list's founder has been replaced."""
    return (
        _follows(succession, authority_of(roster, first))
        and _step(mandate := mandate_of(succession)) > term_of(roster)
        and certificates.is_signed(mandate.authority, _accepted(succession), succession.acceptance)
    )
