"""The other user, in a process of its own. It calls until its input ends, and prints its longest wait as JSON."""

import asyncio
import json
import ssl
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial

import aiohttp

from benchmarks.load import check, new_key, payload_of
from covey import Client

_PAUSE_S = 0.02


async def main(url: str, ca_file: str, worker: str) -> None:
    credential, waits_s, faults = sys.stdin.readline(), list[float](), list[str]()
    tls = ssl.create_default_context(cafile=ca_file)
    tls.check_hostname = False

    async def run(client: Client) -> None:
        key = new_key()
        check(key, (await client.run(worker, payload_of(key))).report)

    async def run_on_new_connection() -> None:
        async with Client(credential=credential) as client:
            await run(client)

    async def ask_health() -> None:
        async with aiohttp.ClientSession(raise_for_status=True) as http, http.get(f"{url}/healthz", ssl=tls) as answer:
            await answer.read()

    async def repeat(call: Callable[[], Awaitable[None]], pause_s: float) -> None:
        while True:
            began_at = time.perf_counter()
            try:
                await call()
            except Exception as error:
                faults.append(repr(error))
            finally:
                # One that is still open at the end counts with what it has waited.
                waits_s.append(time.perf_counter() - began_at)
            await asyncio.sleep(pause_s)

    async with Client(credential=credential) as kept:
        calls = ((partial(run, kept), _PAUSE_S), (ask_health, _PAUSE_S), (run_on_new_connection, 5 * _PAUSE_S))
        for call, _ in calls:
            await call()
        loops = [asyncio.create_task(repeat(*each)) for each in calls]
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        for loop in loops:
            loop.cancel()
        await asyncio.wait(loops)
        print(json.dumps({"longest_wait_s": max(waits_s), "calls": len(waits_s), "faults": faults}), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
