"""A founder that has lost its disk hears of its old member list while it edits the new one."""

from covey.mesh.certificates import load_key
from covey.v1.mesh_pb2 import Roster
from covey_node.clock import Clock
from covey_node.users import lineage
from covey_node.users.roster import stored_roster
from tests.app.in_process import serving
from tests.cluster import Node


async def test_an_edit_that_is_under_way_does_not_hide_a_list_that_outranks_it(tmp_path):
    async with serving(Node(tmp_path / "a", "a"), Clock()) as (core, _):
        mesh, store = core.mesh, core.store
        old = Roster.FromString(mesh.directory.signed.roster)
        old.begun_at -= 1000
        old.accounts.add().user.name = "ada"

        store.post(lambda tx: mesh.founder.record(tx, "a", "elsewhere:7401", b""))
        mesh.directory.learn(lineage.sign(old, load_key(mesh.identity.ca_key), 0), mesh.identity.ca_certificate)
        await store.settled()

        assert list(mesh.directory.accounts) == ["ada"]
        assert stored_roster(store.reader) == mesh.directory.signed
