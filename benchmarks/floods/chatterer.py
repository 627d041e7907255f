"""An ACP agent that answers in as many chunks of two characters as its prompt says, such as "5 chunks"."""

import json
import re
import sys


def _line(**fields: object) -> str:
    return json.dumps({"jsonrpc": "2.0", **fields}) + "\n"


def _chunk(text: str) -> str:
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return _line(method="session/update", params={"sessionId": "s", "update": update})


if __name__ == "__main__":
    for asked in map(json.loads, sys.stdin):
        if asked["method"] == "session/prompt":
            [count] = re.findall(r"(\d+) chunks", str(asked["params"]))
            sys.stdout.writelines([_chunk("a\n")] * int(count) + [_chunk("RESULT: blocked")])
        result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
        print(_line(id=asked["id"], result=result), end="", flush=True)
