"""An ACP agent on the official SDK. It runs the Python between `<do>` and `</do>` in its prompt.

The script may call `say`, `ask` and `send`, and read `session["prompts"]`, `servers` and `cancelled`.
A session is a file in COVEY_SESSION_DIR.
"""

import asyncio
import gc
import json
import os
import re
import sys
import textwrap
import uuid
from pathlib import Path

import pydantic

# Each turn starts this anew, and uses few of the SDK's hundreds of models.
gc.disable()
pydantic.BaseModel.model_config["defer_build"] = True

import acp  # noqa: E402
from acp import schema  # noqa: E402

FOLDER = Path(os.environ["COVEY_SESSION_DIR"])
OPTIONS = ("allow_always", "allow_once", "reject_always", "reject_once")


def block(text):
    return schema.TextContentBlock(type="text", text=str(text))


def tool_call(call_id, title, **more):
    return schema.ToolCallStart(session_update="tool_call", tool_call_id=call_id, title=title, **more)


class ScriptedAgent:
    def on_connect(self, client):
        self.client, self.cancelled, self.logged_in = client, asyncio.Event(), "--needs-login" not in sys.argv

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(
            protocol_version=protocol_version,
            agent_capabilities=schema.AgentCapabilities(load_session=True),
            agent_info=schema.Implementation(name="scripted", version="1"),
        )

    async def authenticate(self, method_id, **_):
        self.logged_in = method_id == "key"

    async def new_session(self, cwd, mcp_servers, **_):
        if not self.logged_in:
            raise acp.RequestError.auth_required()
        self.id, self.session, self.servers = uuid.uuid4().hex, {"prompts": []}, mcp_servers
        return schema.NewSessionResponse(session_id=self.id)

    async def load_session(self, cwd, session_id, mcp_servers, **_):
        self.id, self.servers = session_id, mcp_servers
        self.session = json.loads((FOLDER / session_id).read_text())
        await self.say("replayed history\n")

    async def prompt(self, session_id, prompt, **_):
        if "has no `RESULT:`" in prompt[0].text:
            await self.say("RESULT: completed")
            return schema.PromptResponse(stop_reason="end_turn")
        self.session["prompts"].append(prompt[0].text)
        self.save()
        scripts = re.findall("<do>(.*?)</do>", "".join(self.session["prompts"]), re.DOTALL)
        response = await self.run(scripts[-1] if scripts else "await say('OK')")
        self.save()
        return response or schema.PromptResponse(stop_reason="end_turn")

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    def save(self):
        (FOLDER / self.id).write_text(json.dumps(self.session))

    async def send(self, update):
        await self.client.session_update(session_id=self.id, update=update)

    async def say(self, text):
        await self.send(schema.AgentMessageChunk(session_update="agent_message_chunk", content=block(text)))

    async def ask(self, title=None, call_id="call", options=OPTIONS, **arguments):
        answer = await self.client.request_permission(
            session_id=self.id,
            tool_call=schema.ToolCallUpdate(tool_call_id=call_id, title=title, raw_input=arguments or None),
            options=[schema.PermissionOption(option_id=kind, name=kind, kind=kind) for kind in options],
        )
        return getattr(answer.outcome, "option_id", "cancelled")

    async def run(self, script):
        scope = globals() | vars(self) | {"say": self.say, "ask": self.ask, "send": self.send}
        exec(f"async def body():\n{textwrap.indent(textwrap.dedent(script), '    ')}", scope)
        return await scope["body"]()


if __name__ == "__main__":
    asyncio.run(acp.run_agent(ScriptedAgent()))
