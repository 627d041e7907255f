"""An ACP agent whose account is a folder. While the file `refusal` is there, it answers each prompt with that error.

Like Claude, it first says the error as a message. It keeps each prompt in `prompts`, and obeys these words in one:
`forge` refuses with the file `forged`, and `spend` calls a tool, which uses up the account with the file `spent`.
"""

import json
import sys
from pathlib import Path

ACCOUNT = Path(sys.argv[1])


def send(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def update(**fields):
    send(method="session/update", params={"sessionId": "s", "update": fields})


def say(text):
    update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})


def prompt(text):
    with (ACCOUNT / "prompts").open("a") as prompts:
        prompts.write(json.dumps(text) + "\n")
    if "spend" in text.split() and (ACCOUNT / "spent").exists():
        update(sessionUpdate="tool_call", toolCallId="1")
        Path("half").write_text("done")
        (ACCOUNT / "spent").rename(ACCOUNT / "refusal")
    try:
        error = json.loads((ACCOUNT / ("forged" if "forge" in text.split() else "refusal")).read_text())
    except FileNotFoundError:
        say("The usage limit is far off.\nRESULT: completed")
        return {"result": {"stopReason": "end_turn"}}
    if error["code"] != -32000:
        say(error["message"])
    return {"error": error}


for line in sys.stdin:
    match request := json.loads(line):
        case {"method": "initialize"}:
            can = {"loadSession": not (ACCOUNT / "forgetful").exists()}
            send(id=request["id"], result={"protocolVersion": 1, "agentCapabilities": can})
        case {"method": "session/prompt"}:
            send(id=request["id"], **prompt(request["params"]["prompt"][0]["text"]))
        case {"id": number}:
            send(id=number, result={"sessionId": "s"})
