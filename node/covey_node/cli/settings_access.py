"""Reaching the settings: through the node while it runs, and otherwise in its file."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.empty_pb2 import Empty

from covey.client import Client
from covey.errors import AlreadyExists
from covey.v1.node_pb2 import EditSettingsRequest, SettingEdit, SettingsReply
from covey_node.cli.kit import has_credential, home_path
from covey_node.cli.printing import answer
from covey_node.cli.text import notice_lines
from covey_node.home import Home
from covey_node.settings.keys import dotted


def node_is_down() -> bool:
    """Whether this command has the home to itself. A credential always means a node."""
    return not has_credential() and not Home(home_path()).in_use()


async def read_settings(client: Client) -> SettingsReply:
    if node_is_down():
        return _edit_file([])
    return await client.call("GetSettings", Empty(), SettingsReply)


async def edit_settings(client: Client, edits: Sequence[SettingEdit]) -> SettingsReply:
    if node_is_down():
        reply = _edit_file(edits)
        # A node that has started meanwhile may have read the file before the edit.
        if node_is_down():
            return reply
    return await client.call("EditSettings", EditSettingsRequest(edits=edits), SettingsReply)


async def named_tables(client: Client, noun: str) -> dict[str, dict[str, Any]]:
    """Such as each `[workers.NAME]`, for the noun `worker`."""
    return dict(json.loads((await read_settings(client)).json)[f"{noun}s"])


async def put_table(
    client: Client, noun: str, name: str, table: Mapping[str, object], *, replace: bool
) -> tuple[SettingsReply, bool]:
    """Also tells whether it took the place of another."""
    existed = name in await named_tables(client, noun)
    if existed and not replace:
        raise AlreadyExists(f"there is a {noun} named {name}", "Choose another name, or add --replace.")
    edit = SettingEdit(key=dotted((f"{noun}s", name)), json=json.dumps(table))
    return await edit_settings(client, [edit]), existed


async def remove_table(client: Client, noun: str, name: str) -> None:
    reply = await edit_settings(client, [SettingEdit(key=dotted((f"{noun}s", name)), unset=True)])
    # The environment may still define it.
    done = f"Removed {name} from the file." if name in json.loads(reply.json)[f"{noun}s"] else f"Removed {name}."
    answer({"name": name, "notices": reply.notices}, lambda: [done, *notice_lines(reply.notices)])


def check_named_files() -> None:
    """What a node refuses beyond the file's own text, when it starts or reads it again."""
    from covey_node.api.http import tls
    from covey_node.config import Settings
    from covey_node.settings.loading import load

    home = Home(home_path())
    listen = load(Settings, home.settings_file, os.environ).listen
    if tls.is_on(listen) and listen.http_certificate:
        tls.from_files(home, listen)


def _edit_file(edits: Sequence[SettingEdit]) -> SettingsReply:
    # These bring pydantic, which a command that talks to a node has no use for.
    from covey_node.config import FIRST_SETTINGS, Settings
    from covey_node.settings.editing import edited

    home = Home(home_path())
    home.create(FIRST_SETTINGS)
    draft = edited(Settings, home.settings_file, os.environ, edits)
    draft.save()
    return SettingsReply(json=draft.settings.model_dump_json(), notices=draft.notices)
