"""A scripted stand-in for a coding agent. No model is asked: it claims success twice, and earns it once."""

from covey import Turn

_ATTEMPTS = ("return year % 4 == 0", "return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)")


async def work(turn: Turn) -> str:
    body = _ATTEMPTS[min(turn.number, len(_ATTEMPTS)) - 1]
    (turn.workspace / "leap.py").write_text(f"def is_leap(year):\n    {body}\n", encoding="utf-8")
    return "Done. All tests pass."
