"""Temporal's worker, with one activity."""

import asyncio
import sys

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

QUEUE = "tasks"


async def echo(payload: str) -> str:
    return payload


async def serve(address: str) -> None:
    await Worker(await Client.connect(address), task_queue=QUEUE, activities=[activity.defn(echo)]).run()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
