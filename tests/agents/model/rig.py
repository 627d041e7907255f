"""Sends a task together with the script that its model will follow."""

import contextlib
import json
from dataclasses import dataclass

from covey import Client
from covey.v1.node_pb2 import EditSettingsRequest, SettingEdit, SettingsReply
from tests.scripted_model import Error, ScriptedModel

ENV_KEY = "sk-from-the-environment-0123456789"
FILE_KEY = "sk-from-a-file-0123456789"
DONE = "Done.\nRESULT: completed"
OVERFLOW = Error(400, "RAW: too many tokens", code="context_length_exceeded")


def agent(**more):
    return {"runner": "model", "persistent": False, "sandbox": "off"} | more


@dataclass
class Rig:
    client: Client
    server: ScriptedModel
    # In the prompt, to keep one test's requests apart from another's.
    mark: str

    @property
    def requests(self):
        return self.server.asked(self.mark)

    @property
    def results(self):
        return self.requests[-1].tool_results

    async def send(self, *answers, worker="agent", prompt="", **options):
        self.server.script(*answers, when=self.mark)
        return await self.client.send(worker, f"{self.mark} {prompt}".strip(), **options)

    async def run(self, *answers, **options):
        return await self.client.wait((await self.send(*answers, **options)).task_id)

    async def follow_up(self, task, *answers, prompt="and then?"):
        self.server.script(*answers, when=self.mark)
        return await self.client.wait((await self.client.follow_up(task.task_id, f"{prompt} {self.mark}")).task_id)

    @contextlib.asynccontextmanager
    async def settings(self, values):
        """Sets keys that the node's file does not have, for the length of a block."""
        await self._edit(SettingEdit(key=key, json=json.dumps(value)) for key, value in values.items())
        try:
            yield
        finally:
            await self._edit(SettingEdit(key=key, unset=True) for key in values)

    async def _edit(self, edits):
        await self.client.call("EditSettings", EditSettingsRequest(edits=edits), SettingsReply)
