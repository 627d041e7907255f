"""Reaching the settings: through the node while it runs, and otherwise in its file."""

import os
from collections.abc import Sequence

from google.protobuf.empty_pb2 import Empty

from covey.client import Client
from covey.v1.node_pb2 import EditSettingsRequest, SettingEdit, SettingsReply
from covey_node.cli.kit import has_credential, home_path
from covey_node.home import Home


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


def _edit_file(edits: Sequence[SettingEdit]) -> SettingsReply:
    # These bring pydantic, which a command that talks to a node has no use for.
    from covey_node.config import FIRST_SETTINGS, Settings
    from covey_node.settings.editing import edited

    home = Home(home_path())
    home.create(FIRST_SETTINGS)
    draft = edited(Settings, home.settings_file, os.environ, edits)
    draft.save()
    return SettingsReply(json=draft.settings.model_dump_json(), notices=draft.notices)
