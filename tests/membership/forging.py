"""The lists that a founder could still sign with its old key."""

from covey.mesh import certificates
from covey.v1.mesh_pb2 import Mandate, Roster, SignedRoster
from covey_node.users import lineage


def forgeries(last, key, root):
    """`last` is a list that it signed as the first founder."""

    def changed(**fields):
        roster = Roster.FromString(last.roster)
        roster.MergeFrom(Roster(**fields))
        roster.accounts.add().user.name = "intruder"
        return roster

    def signed(roster, key):
        return SignedRoster(roster=(data := roster.SerializeToString()), signature=certificates.sign(key, data))

    yield signed(changed(version=2**64 - 1), key)
    yield signed(changed(begun_at=1), key)
    for at_once in (False, True):
        next_key, rival = certificates.new_key(), changed()
        authority = certificates.next_authority(key, root, next_key.public_key())
        mandate = Mandate(term=30_000, founder=rival.founder, authority=authority, at_once=at_once)
        rival.successor.CopyFrom(lineage.issue(mandate, key))
        lineage.accept(rival, next_key)
        yield lineage.sign(rival, next_key, 0)
