"""How peers look to people."""

from collections.abc import Sequence

from covey.v1.node_pb2 import Enrollment, Peer
from covey_node.cli.text import Line, Styled, dim, table, word

NOTABLE_CLOCK_OFFSET_S = 5


def link(peer: Peer) -> Styled:
    if peer.external:
        return dim("external")
    return word("connected" if peer.connected else "unreachable")


def clock_remark(peer: Peer) -> str:
    offset_s = peer.clock_offset_s
    if abs(offset_s) < NOTABLE_CLOCK_OFFSET_S:
        return ""
    return f"its clock is {abs(offset_s):.0f} s {'ahead' if offset_s > 0 else 'behind'}"


def acts_for(program: Peer | Enrollment) -> str:
    return f"acts for {', '.join(program.acts_for) or 'nobody'}"


def peer_table(peers: Sequence[Peer]) -> list[Line]:
    rows: list[Sequence[Line]] = [
        (
            [peer.name, dim(" (founder)" if peer.founder else "")],
            link(peer),
            f"through {peer.relay}" if peer.relay else peer.address or dim("dials out"),
            f"{peer.outbox:,}" if peer.outbox else "",
            dim(peer.id),
            dim(acts_for(peer) if peer.external else peer.reason or clock_remark(peer)),
        )
        for peer in peers
    ]
    return table(rows, ("name", "link", "address", "outbox", "id", "note"))
