"""How peers look to people."""

from collections.abc import Sequence

from covey.v1.node_pb2 import Enrollment, Founding, Peer
from covey_node.cli.text import Line, Styled, dim, table, word

NOTABLE_CLOCK_OFFSET_S = 5
_USERS_NAMED = 20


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
            [peer.name, dim(" (founder)" if peer.founder else " (standby)" if peer.standby else "")],
            link(peer),
            f"through {peer.relay}" if peer.relay else peer.address or dim("dials out"),
            f"{peer.outbox:,}" if peer.outbox else "",
            dim(peer.id),
            dim(acts_for(peer) if peer.external else peer.reason or clock_remark(peer)),
        )
        for peer in peers
    ]
    return table(rows, ("name", "link", "address", "outbox", "id", "note"))


def after_promotion(founding: Founding) -> list[Line]:
    old, new, users = founding.replaced, founding.founder, founding.users_at_replaced
    lines: list[Line] = []
    if old:
        lines.append(f"{old} stays a member. To shut it out for good, run `covey peer remove {old}` on {new}.")
    if users:
        named = ", ".join(users[:_USERS_NAMED]) + f" and {len(users) - _USERS_NAMED:,} more" * (
            len(users) > _USERS_NAMED
        )
        lines += [
            f"{old} is still the home of {named}. Their tasks and items are there, and unavailable while it is down.",
            f"Removing it makes {new} their home, where they start with none. Their tokens stay good, but a "
            f"credential that has the address of {old} needs another: `covey user token NAME` makes one.",
        ]
    if not founding.standby:
        lines.append(dim(f"The mesh has no standby. Name one on {new} with `covey peer standby NAME`."))
    return [*lines, *_cautions(founding, new)]


def after_standby(founding: Founding) -> list[Line]:
    name, old = founding.standby, founding.replaced
    lines: list[Line] = []
    if name:
        lines.append(f"If {founding.founder} is lost for good, run `covey peer promote {name}` on {name}.")
    if old in founding.not_reached:
        lines.append(Styled(f"{old} has not heard that it is no longer the standby. Do not promote it.", "yellow"))
    return [*lines, *_cautions(founding, name)]


def _cautions(founding: Founding, name: str) -> list[Line]:
    lines: list[Line] = []
    if name and not founding.listens:
        text = (
            f"{name} does not listen for peers. As founder it admits no one until `covey peer invite --address HOST`."
        )
        lines.append(Styled(text, "yellow"))
    if founding.not_reached:
        lines.append(dim(f"Not reached: {', '.join(founding.not_reached)}. Each learns of this when it links again."))
    return lines
