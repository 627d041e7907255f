"""Scripted authors, and a reviewer that runs the repository's `review.sh` with its prompt in `$PROMPT`."""

from tests.checks.parts import coder
from tests.cluster import asks, until_task

_REVIEW = "PROMPT=$(cat); . ./review.sh"
WORKERS = {
    "plain": coder("plain", concurrency=8),
    "checked": coder("checked", concurrency=8),
    "reviewer": {"command": ["sh", "-c", _REVIEW], "role": "reviewer", "users": ["*"], "persistent": False},
    "hasty": {"command": ["sh", "-c", f"sleep .3; {_REVIEW}"], "timeout_s": 0.1, "persistent": False},
    "shell": {"command": ["sh"], "empty_ok": True, "users": ["*"], "persistent": True},
    "closer": {"command": ["sh"], "empty_ok": True, "users": ["*"], "persistent": True, "closing_turn": True},
}
UNLESS_GOOD = 'grep -q good answer && echo "**Verdict:** Approve." || printf "Make it good.\\nVERDICT: changes\\n"'


async def until_asked(client, task_id, other_than=""):
    """The first entry that waits for the user's review."""
    task = await until_task(client, task_id, lambda t: asks(t) and asks(t)[0].request_id != other_than)
    return task.attention[0]
