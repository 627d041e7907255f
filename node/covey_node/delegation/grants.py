"""What a grant is: the way that a user's task has taken from their home, one hop for each node that passed work on.

A hop says that its issuer placed an attempt of a task on its holder. Whether that is still at work, only the issuer
knows. For when it cannot be asked, the hop has a seal: the issuer's signature that it gave this holder some work of
this user's, good for a day. A seal names no task, so one serves all the tasks of an hour.

The hop of a hand-over has the attempt 0, and a seal in other words, good for a week. Its holder is sent a new one while
the home is linked, and passes on only the newest.

A grant travels as text, in the field that a released node hands down to descendants unread.
"""

import base64
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from covey.mesh import certificates
from covey.v1.coding_pb2 import Base
from covey_node.clock import Clock
from covey_node.membership.identity import Identity
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import handed, kin
from covey_node.users.callers import OWNER, OWNER_AT, acting_user, is_nobody
from covey_node.users.roster import Directory

SEAL_LIFE_S = 86_400
HANDOVER_SEAL_LIFE_S = 7 * SEAL_LIFE_S
_RESEAL_AFTER_S = 3600
MOST_HOPS = 128
_MAX_HOP_CHARS = 1000
_KEY_BYTES = 33


class Hop(NamedTuple):
    issuer: str
    holder: str
    # Printable, so it has neither of the separators.
    task_id: str
    attempt: int = 0
    sealed_until: int = 0
    # Empty for a task that its issuer sent before it knew of grants.
    seal: str = ""

    def __str__(self) -> str:
        return "\t".join(map(str, self))

    @property
    def family(self) -> str:
        return kin.family_of(self.issuer, self.holder, self.task_id)


def hops_of(grant: str) -> list[Hop]:
    """None, if it is no grant of this kind."""
    if len(grant) > MOST_HOPS * _MAX_HOP_CHARS or grant.count("\n") >= MOST_HOPS:
        return []
    try:
        lines = (line.split("\t") for line in grant.split("\n"))
        return [Hop(by, to, task, int(attempt), int(until), seal) for by, to, task, attempt, until, seal in lines]
    except ValueError:
        return []


def handed_over_by(grant: str) -> str:
    """The home, if the grant begins with a hand-over."""
    return next((hop.issuer for hop in hops_of(grant)[:1] if not hop.attempt), "") if grant else ""


class Seals:
    def __init__(self, db: Reader, identity: Identity, directory: Directory, clock: Clock) -> None:
        self._node, self._key = identity.name, certificates.load_key(identity.key)
        self._directory, self._clock = directory, clock
        # By scope and holder: when it is to be made anew, and the end of each hop that has it.
        self._made: dict[tuple[str, str], tuple[float, str]] = {}
        self._made_for_origins: dict[tuple[str, str], tuple[float, str]] = {}
        # By scope, at an origin that was handed their work: the hop with the newest seal.
        self._newest = {scope: hop for scope, text in db.all("SELECT * FROM handover_grants") for hop in hops_of(text)}
        directory.on_changed += [self._made.clear, self._made_for_origins.clear]

    def home_of(self, scope: str) -> str:
        """The node that speaks for a user. Nobody has none, and neither has a user who was removed."""
        if scope == OWNER:
            return self._node
        if account := self._directory.account_of(scope):
            return account.user.node
        if not self._directory.holders.is_current(scope):
            return ""
        member = self._directory.members[acting_user(scope, self._node).removeprefix(OWNER_AT)]
        return "" if member.external else member.name

    def pass_on(self, held: str, scope: str, holder: str, task_id: str, attempt: int) -> str:
        """The grant that goes with a task from this node, which has it under the grant `held`, or is its home.

        What is no grant here goes on as it is: a released home may want it back.
        """
        if is_nobody(scope) if (is_held := "\t" in held) else self.home_of(scope) != self._node:
            return held
        now, made = self._clock.now(), self._made.get((scope, holder))
        if not made or now >= made[0]:
            made = self._made[scope, holder] = (now + _RESEAL_AFTER_S, self._seal(scope, holder, now, False))
        hop = f"{self._node}\t{holder}\t{task_id}\t{attempt}\t{made[1]}"
        return f"{self.renewed(scope, held)}\n{hop}" if is_held else hop

    def hand_over(self, scope: str, holder: str, key: str) -> str:
        """The grant of a hand-over, from the user's home."""
        now, made = self._clock.now(), self._made_for_origins.get((scope, holder))
        if not made or now >= made[0]:
            seal = self._seal(scope, holder, now, True)
            made = self._made_for_origins[scope, holder] = (now + _RESEAL_AFTER_S, seal)
        return f"{self._node}\t{holder}\t{key}\t0\t{made[1]}"

    def newer(self, scope: str, home: str, grant: str) -> Hop | None:
        """The hop of a hand-over to this node, if its seal is one to `keep`."""
        kept = self._newest.get(scope)
        for hop in hops_of(grant)[:1]:
            is_newer = not kept or kept.issuer != home or kept.sealed_until < hop.sealed_until
            if is_newer and (hop.issuer, hop.holder) == (home, self._node) and self.is_genuine(scope, hop):
                return hop
        return None

    def keep(self, tx: Tx, scope: str, hop: Hop) -> None:
        tx.run("REPLACE INTO handover_grants VALUES (?, ?)", scope, str(hop))
        tx.after_commit(lambda: self._newest.update({scope: hop}))

    def renewed(self, scope: str, held: str) -> str:
        """The same grant, and if it is that of a hand-over to this node, with the newest seal."""
        if (newest := self._newest.get(scope)) and len(hops := hops_of(held)) == 1:
            renewed = newest._replace(task_id=hops[0].task_id)
            return str(renewed) if renewed[:4] == hops[0][:4] else held
        return held

    def of_queue(self, scope: str, tip: Base) -> str:
        """The grant under which a landing queue works, if it was handed over to this node."""
        newest, key = self._newest.get(scope), handed.key_of(handed.Kind.QUEUE, tip.branch, tip.path)
        return str(newest._replace(task_id=key)) if newest and newest.issuer == tip.node else ""

    def is_genuine(self, scope: str, hop: Hop) -> bool:
        """Whether a member has sealed it for this user and this holder, however long ago."""
        issuer = self._directory.members.get(hop.issuer)
        words = self._words(scope, hop.holder, hop.sealed_until, not hop.attempt)
        return bool(issuer and len(str(hop)) <= _MAX_HOP_CHARS and _signer_of(hop.seal, words) == issuer.key_id)

    def _seal(self, scope: str, holder: str, now: float, is_hand_over: bool) -> str:
        """The list of members has only a digest of each key, so the key goes along."""
        until = int(now + (HANDOVER_SEAL_LIFE_S if is_hand_over else SEAL_LIFE_S))
        key = self._key.public_key().public_bytes(Encoding.X962, PublicFormat.CompressedPoint)
        signature = certificates.sign(self._key, self._words(scope, holder, until, is_hand_over))
        return f"{until}\t{base64.b64encode(key + signature).decode()}"

    def _words(self, scope: str, holder: str, until: int, is_hand_over: bool) -> bytes:
        holders, what = self._directory.holders, "hand-over" if is_hand_over else "grant"
        return f"covey {what} of {holders.id_of(scope)} to {holders.ids.get(OWNER_AT + holder)} until {until}".encode()


@lru_cache(1024)
def _signer_of(seal: str, words: bytes) -> str:
    try:
        data = base64.b64decode(seal, validate=True)
        key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), data[:_KEY_BYTES])
        key.verify(data[_KEY_BYTES:], words, ec.ECDSA(hashes.SHA256()))
    except (ValueError, InvalidSignature):
        return ""
    return certificates.key_id(key)
