"""Plays the acts in order, and clears the stage however they end."""

import asyncio
import shlex
import signal
from collections.abc import Callable, Sequence
from typing import Protocol

from google.protobuf.empty_pb2 import Empty

from covey.errors import CoveyError
from covey.v1.dashboard_pb2 import SignInLink
from covey_node.demo.acts import audit, evening, first_kill, mesh, morning, night, records, second_kill
from covey_node.demo.narrator import Narrator
from covey_node.demo.project import require_git
from covey_node.demo.stage import ORIGIN, Stage
from covey_node.trees.removing import scratch

_ACT_TIMEOUT_S = 240
_LOG_LINES = 10


class Act(Protocol):
    TITLE: str

    async def play(self, stage: Stage) -> None: ...


ACTS: tuple[Act, ...] = (mesh, evening, first_kill, night, second_kill, records, audit, morning)


async def perform(narrator: Narrator, acts: Sequence[Act] = ACTS, keep: Callable[[str], None] | None = None) -> int:
    """Returns an exit status: 0 if every claim held, 1 if not, or 128 and the signal that stopped it.

    If every claim held, `keep` is given the dashboard's link, and the mesh then runs until a signal comes.
    """
    await require_git()
    loop, signals = asyncio.get_running_loop(), list[int]()

    def stop(number: int) -> None:
        signals.append(number)
        show.cancel()

    # Only the show is cancelled, so a second Ctrl-C cannot cut the clearing short.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop, number)
    with scratch(prefix="covey-demo-") as folder:
        async with Stage(folder.resolve(), narrator) as stage:
            show = asyncio.create_task(_play(acts, stage))
            await asyncio.wait([show])
            if keep and not signals and not show.exception() and all(claim.held for claim in narrator.claims):
                show = asyncio.create_task(_stay(stage, keep))
                await asyncio.wait([show])
                # Here a signal is the way to finish.
                signals.clear()
    if signals:
        narrator.close("Stopped. The nodes and their folder are gone.")
        return 128 + signals[0]
    if not show.cancelled():
        show.result()
    if failed := sum(not claim.held for claim in narrator.claims):
        narrator.close(f"{failed} of {len(narrator.claims)} checks failed.")
        return 1
    narrator.close(
        f"All {len(narrator.claims)} checks held. The nodes and their folder are gone.",
        "To start a node of your own: covey serve",
    )
    return 0


async def _stay(stage: Stage, keep: Callable[[str], None]) -> None:
    await stage.client.configure({"listen.http": "127.0.0.1:0"})
    link = await stage.client.call("MakeSignInLink", Empty(), SignInLink)
    stage.narrator.close(
        "The mesh keeps running until you press Ctrl-C.",
        f"Dashboard: {link.url}",
        f"For a new link: covey dashboard --home {shlex.quote(str(stage.nodes[ORIGIN].home))}",
    )
    keep(link.url)
    await asyncio.Event().wait()


async def _play(acts: Sequence[Act], stage: Stage) -> None:
    for number, act in enumerate(acts, 1):
        stage.narrator.heading(number, act.TITLE)
        try:
            async with asyncio.timeout(_ACT_TIMEOUT_S):
                await act.play(stage)
        except (CoveyError, TimeoutError) as error:
            stage.narrator.claim(f"The act broke off: {str(error) or f'no end after {_ACT_TIMEOUT_S} s'}", False)
            for node in stage.nodes.values():
                for line in node.log().splitlines()[-_LOG_LINES:]:
                    stage.narrator.say(f"{node.name}: {line}")
            return
