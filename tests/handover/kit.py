"""A look at an origin's store, for when no one who may ask it is up."""

import asyncio
import contextlib
import sqlite3

from covey_node.home import Home


def stored(node, sql):
    with contextlib.closing(sqlite3.connect(f"file:{Home(node.home).database_file}?mode=ro", uri=True)) as db:
        return db.execute(sql).fetchall()


async def until_stored(node, sql, value):
    async with asyncio.timeout(120):
        while stored(node, sql) != [(value,)]:
            await asyncio.sleep(0.05)


async def until_passed(origin, count):
    await until_stored(origin, "SELECT count(*) FROM landings WHERE state = 'passed'", count)
