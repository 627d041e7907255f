"""`covey config`: reading and changing covey.toml."""

import json
from collections.abc import Iterator

import click

from covey.client import Client
from covey.v1.node_pb2 import SettingEdit, SettingsReply
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import advise, answer
from covey_node.cli.settings_access import check_named_files, edit_settings, node_is_down, read_settings
from covey_node.cli.text import Line, dim, notice_lines, paragraph
from covey_node.settings.keys import Key, dotted, find, split_key, value_at

command = Group()


@command.command()
@click.argument("key", required=False)
@connected
async def get(client: Client, key: str | None) -> None:
    """Print one setting, one section or all, defaults included."""
    settings = json.loads((await read_settings(client)).json)
    if key is None:
        answer(settings, lambda: _assignments((), settings))
        return
    value = value_at(settings, key)
    if isinstance(value, dict):
        answer({"key": key, "value": value}, lambda: _assignments(split_key(key), value))
    else:
        answer({"key": key, "value": value}, lambda: paragraph(_bare(value)))


# A VALUE may start with a dash.
@command.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
@connected
async def set_key(client: Client, key: str, value: str) -> None:
    """Change a setting. A bad value changes nothing.

    VALUE is plain text, or TOML where the key takes a list or a table: '["a", "b"]'.
    """
    _report(key, await edit_settings(client, [SettingEdit(key=key, text=value)]))


@command.command()
@click.argument("key")
@connected
async def unset(client: Client, key: str) -> None:
    """Take a setting out of the file, so that its default holds."""
    _report(key, await edit_settings(client, [SettingEdit(key=key, unset=True)]))


@command.command()
@connected
async def reload(client: Client) -> None:
    """Put the file in force after an edit by hand."""
    reply = await edit_settings(client, [])
    in_force = not node_is_down()
    if not in_force:
        check_named_files()
    done = "The file is in force." if in_force else "The file is good. No node is running."
    answer({"in_force": in_force, "notices": reply.notices}, lambda: [done, *notice_lines(reply.notices)])


def _report(key: str, reply: SettingsReply) -> None:
    parts = split_key(key)
    value = find(json.loads(reply.json), parts)
    answer({"key": key, "value": value, "notices": reply.notices}, lambda: _assignments(parts, value))
    advise(*notice_lines(reply.notices))


def _assignments(key: Key, value: object) -> Iterator[Line]:
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from _assignments((*key, name), inner)
    elif value is None:
        yield dim(f"# {dotted(key)} is not set")
    else:
        yield [dotted(key), dim(" = "), json.dumps(value, ensure_ascii=False)]


def _bare(value: object) -> str:
    """A value as a script wants it: text without quotes, and nothing for a key that is not set."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
