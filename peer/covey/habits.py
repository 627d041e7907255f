"""Reads the settings of the caller's git that decide what a commit of theirs holds, and whose it is."""

from covey.git import Repository
from covey.v1.habits_pb2 import Habits


async def habits_of(source: Repository) -> Habits:
    return Habits(
        name=await source.ask("config", "user.name") or "", email=await source.ask("config", "user.email") or ""
    )
