"""`covey peer`: making a mesh of nodes, and looking at it."""

from pathlib import Path

import click

from covey.client import Client
from covey.errors import AlreadyExists, InvalidArgument, LimitExceeded
from covey.limits import KIB
from covey.plain import as_data
from covey_node.cli.inputs import span, text_or_stdin
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import advise, answer
from covey_node.cli.text import Styled, dim, fields, moment
from covey_node.cli.views.peer import acts_for, after_promotion, after_standby, peer_table

_MAX_CSR_BYTES = 64 * KIB

command = Group()

_address = click.option(
    "--address", default="", metavar="HOST[:PORT]", help="Listen for peers, and tell them to dial this."
)


@command.command()
@_address
@click.option("--valid-for", "valid_s", type=span, metavar="SPAN", help="How long it lasts. [default: 1h]")
@connected
async def invite(client: Client, address: str, valid_s: float | None) -> None:
    """Make a single-use invite, on the founding node."""
    if valid_s == 0:
        raise click.BadParameter("it must be more than 0.", param_hint="'--valid-for'")
    made = await client.invite(address=address, valid_s=valid_s or 0)
    answer(made, lambda: [made.invite])
    advise(
        dim("On the other node, run `covey peer join INVITE`."),
        dim(f"It works once, until {moment(made.expires_at)}, and dials {made.address}. Keep it secret."),
    )
    if made.address.startswith(("127.", "localhost:", "[::1]")):
        advise(Styled("Only this machine can reach that address. For another, add --address HOST.", "yellow"))
    if made.needs_upgraded_joiner:
        advise(dim("A node of the earlier release cannot use it, since it could not follow a change of founder."))


@command.command()
@click.argument("invite", metavar="INVITE|-")
@_address
@connected
async def join(client: Client, invite: str, address: str) -> None:
    """Make this node a member of the inviter's mesh."""
    peers = await client.join(text_or_stdin(invite), address=address)
    answer({"peers": peers}, lambda: ["Joined the mesh.", "", *peer_table(peers)])


@command.command("list")
@connected
async def list_peers(client: Client) -> None:
    """List the other members, and the link to each."""
    peers = await client.peers()
    answer(peers, lambda: peer_table(peers), empty="No peers. Invite one with `covey peer invite`.")


@command.command()
@click.argument("name")
@connected
async def remove(client: Client, name: str) -> None:
    """Shut a member out, on the founding node."""
    peer = await client.remove_peer(name)
    answer(peer, lambda: [f"Removed {peer.name}. Each member shuts it out as it learns of this."])
    if peer.standby:
        advise("It was the standby. Name another with `covey peer standby NAME`.")
    if peer.named_in:
        heading = f"These settings still name {peer.name}, and will apply to whoever gets that name:"
        advise(heading, *(f"  {key}" for key in peer.named_in))


@command.command()
@click.argument("name")
@connected
async def promote(client: Client, name: str) -> None:
    """Make a member the founder. Run it on the founder, or if that is lost, on the standby."""
    founding = await client.promote_peer(name)
    answer(founding, lambda: [f"{founding.founder} is the founder."])
    advise(*after_promotion(founding))


@command.command()
@click.argument("name", required=False)
@click.option("--none", is_flag=True, help="Have no standby.")
@connected
async def standby(client: Client, name: str | None, none: bool) -> None:
    """Name the member that can be promoted if the founder is lost, on the founding node."""
    if bool(name) == none:
        raise click.UsageError("Give a member's name, or --none.")
    founding = await client.set_standby(name)
    answer(founding, lambda: [f"{founding.standby} is the standby." if name else "The mesh has no standby."])
    advise(*after_standby(founding))


@command.command()
@click.argument("name")
@click.option(
    "--for", "users", multiple=True, metavar="USER", help="A user that it may act for, or nobody. Repeatable."
)
@click.option("--csr", type=Path, metavar="FILE", help="Its signing request, as PEM.")
@click.option("--out", type=Path, metavar="DIR", help="Where cert.pem and ca.pem go.")
@connected
async def enroll(client: Client, name: str, users: tuple[str, ...], csr: Path | None, out: Path | None) -> None:
    """Certify a peer that is not a Covey node. With --for alone, replace the users of one that is enrolled."""
    named = [user for user in users if user != "nobody"]
    if users and not (csr or out):
        enrollment = await client.enroll_peer(name, users=named)
        answer({"name": name, "acts_for": list(enrollment.acts_for)}, lambda: [f"{name} {acts_for(enrollment)}."])
        return
    if not (csr and out):
        raise click.UsageError("Give --csr and --out for a new peer, or --for alone for one that is enrolled.")
    request = _read_request(csr)
    certificate_file, ca_file = out / "cert.pem", out / "ca.pem"
    # The certificate is handed out once, so its place is made sure of first.
    out.mkdir(parents=True, exist_ok=True)
    if certificate_file.exists():
        raise AlreadyExists(f"{certificate_file} exists", "Name another folder, or move that file away.")
    with certificate_file.open("x") as file:
        try:
            enrollment = await client.enroll_peer(name, request, users=named)
        except BaseException:
            certificate_file.unlink()
            raise
        file.write(enrollment.certificate)
    ca_file.write_text(enrollment.ca_certificate)
    files = {"certificate": str(certificate_file), "trust root": str(ca_file)}
    answer(
        as_data(enrollment) | {"name": name}, lambda: [f"Enrolled {name}. It {acts_for(enrollment)}.", *fields(files)]
    )
    if not users:
        advise(dim(f"Name its users with `covey peer enroll {name} --for USER`."))
    elif named and not enrollment.acts_for:
        advise(Styled("The founder's Covey is too old for --for. Upgrade it, or use `mesh.vouch`.", "yellow"))


def _read_request(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_CSR_BYTES + 1)
    if len(data) > _MAX_CSR_BYTES:
        raise LimitExceeded(f"{path} is over the limit of {_MAX_CSR_BYTES // KIB} KiB for a signing request")
    text = data.decode("utf-8-sig", errors="replace")
    # A key given by mistake must not leave this machine.
    if "PRIVATE KEY-----" in text or "CERTIFICATE REQUEST-----" not in text:
        raise InvalidArgument(
            f"{path} must hold a PEM signing request, as UTF-8, and no private key",
            "Make one with `openssl req -new -key key.pem -subj /CN=NAME -out peer.csr`.",
        )
    return text
