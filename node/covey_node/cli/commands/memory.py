"""`covey memory`: what is remembered for you, and your workers' standing notes."""

import click

from covey.client import Client
from covey.v1.memory_pb2 import Memory
from covey_node.cli.inputs import POSITIVE, UINT32_MAX, text_or_stdin
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import answer, note
from covey_node.cli.text import Line, bold, dim, moment, paragraph

command = Group()

_node = click.option("--node", default="", metavar="NODE", help="A peer's memory, not this node's.")


def _lines(memory: Memory) -> list[Line]:
    by = f"{memory.worker} in {memory.task_id}" if memory.worker else ""
    source = ", ".join(filter(None, (memory.basis, moment(memory.created_at), by, memory.commit[:12], *memory.files)))
    return [[bold(memory.id), "  ", dim(source)], *paragraph(memory.text, "  ")]


@command.command()
@click.argument("text", metavar="TEXT|-")
@click.option("--file", "files", multiple=True, metavar="PATH", help="A file that it comes from.")
@click.option("--commit", default="", metavar="ID", help="The commit that it is about.")
@click.option("--key", default="", help="Your own id for it, which makes repeats safe.")
@connected
async def add(client: Client, text: str, files: tuple[str, ...], commit: str, key: str) -> None:
    """Save an entry, and print its id."""
    memory = await client.memory.remember(text_or_stdin(text), files=files, commit=commit, key=key)
    answer(memory, lambda: [memory.id])


@command.command()
@click.argument("words", nargs=-1)
@click.option("--limit", type=POSITIVE, default=10, show_default=True)
@click.option("--offset", type=click.IntRange(0, UINT32_MAX), default=0, help="Pass over this many.")
@_node
@connected
async def search(client: Client, words: tuple[str, ...], limit: int, offset: int, node: str) -> None:
    """Find entries by their words, or with none list the newest."""
    found = await client.memory.recall(" ".join(words), limit=limit, offset=offset, node=node)
    memories = list(found.memories)
    answer(memories, lambda: [line for memory in memories for line in _lines(memory)], empty="Nothing found.")
    if (left := found.total - offset - len(memories)) > 0:
        note(dim(f"{left:,} more: add --offset {offset + len(memories)}"))


@command.command()
@click.argument("memory_id", metavar="ID")
@_node
@connected
async def forget(client: Client, memory_id: str, node: str) -> None:
    """Delete an entry."""
    memory = await client.memory.forget(memory_id, node=node)
    answer(memory, lambda: [f"Forgot {memory.id}."])


@command.command()
@click.argument("worker", metavar="[WORKER[@NODE]]", default="")
@click.option("--set", "text", metavar="TEXT|-", help='Replace them, or clear them with "".')
@connected
async def notes(client: Client, worker: str, text: str | None) -> None:
    """Show the standing notes that a worker keeps for you. In a turn, those of its own worker."""
    if text is None:
        kept = await client.memory.notes(worker)
    else:
        kept = await client.memory.revise_notes(text_or_stdin(text), worker=worker)
    answer(kept, lambda: paragraph(kept.text), empty="No notes.")
