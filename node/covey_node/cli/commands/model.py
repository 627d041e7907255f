"""`covey model`: the named models of this node."""

import json
import os
from typing import Any

import click

from covey.client import Client
from covey.errors import NotFound
from covey_node.cli.inputs import EFFORT, POSITIVE
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import answer
from covey_node.cli.settings_access import named_tables, put_table, remove_table
from covey_node.cli.text import Line, bold, dim, notice_lines, table

command = Group()


@command.command()
@click.argument("name")
@click.option("--provider", type=click.Choice(["openai", "anthropic"]), help="The wire it speaks. [default: openai]")
@click.option("--api", type=click.Choice(["chat", "responses"]), help="For openai: the only API to use.")
@click.option("--base-url", metavar="URL", help="Such as http://127.0.0.1:11434/v1. [default: the provider's own]")
@click.option("--model", metavar="ID", help="The provider's name for it. [default: NAME]")
@click.option("--api-key-env", metavar="VARIABLE", help="The variable of the node's that holds the key.")
@click.option("--api-key-file", type=click.Path(dir_okay=False), help="A file that holds the key.")
@click.option("--fallback", "fallbacks", multiple=True, metavar="NAME", help="A model to try when this one fails.")
@click.option("--allow-subagent-use", is_flag=True, default=None, help="Approve it for delegated work.")
@click.option("--context-tokens", type=POSITIVE, metavar="N", help="The size of its context.")
@click.option("--max-output-tokens", type=POSITIVE, metavar="N", help="The longest answer to ask for.")
@click.option("--effort", "reasoning_effort", type=EFFORT, help="For a task that names none.")
@click.option("--replace", is_flag=True, help="Replace all settings of a model that has this name.")
@connected
async def add(client: Client, /, name: str, replace: bool, **options: Any) -> None:
    """Name a model for this node's `model` workers."""
    entry = {key: value for key, value in options.items() if value not in (None, "", ())}
    if "api_key_file" in entry:
        entry["api_key_file"] = os.path.abspath(os.path.expanduser(entry["api_key_file"]))
    reply, existed = await put_table(client, "model", name, entry, replace=replace)
    answer(
        {"name": name, **json.loads(reply.json)["models"][name], "notices": reply.notices},
        lambda: [
            ["Replaced " if existed else "Added ", bold(name), "."],
            *notice_lines(reply.notices),
            dim(f"Give it work with `covey worker add WORKER --model {name}`."),
        ],
    )


@command.command("list")
@connected
async def list_models(client: Client) -> None:
    """List this node's models. The first is the default."""
    models = await named_tables(client, "model")
    restricted = any(model["allow_subagent_use"] for model in models.values())

    def view() -> list[Line]:
        rows = [
            (
                name,
                model["model"] or name,
                model["base_url"] or model["provider"],
                ", ".join(model["fallbacks"]),
                "no" if restricted and not model["allow_subagent_use"] else "yes",
            )
            for name, model in models.items()
        ]
        return table(rows, ("name", "model", "server", "fallbacks", "delegated work"))

    listed = [{"name": name, **model} for name, model in models.items()]
    answer(listed, view, empty="No models. Add one with `covey model add`.")


@command.command()
@click.argument("name")
@connected
async def remove(client: Client, name: str) -> None:
    """Remove a model that no worker or fallback names."""
    if name not in await named_tables(client, "model"):
        raise NotFound(f"this node has no model named {name}", "`covey model list` shows them.")
    await remove_table(client, "model", name)
