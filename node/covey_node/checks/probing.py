"""Looks for each profile's programs where its check would, and runs none of them."""

import os
from collections.abc import AsyncIterator, Callable

from covey.v1.probe_pb2 import Probe
from covey_node.checks.examiner import Examiner
from covey_node.checks.profiles import Profiles
from covey_node.checks.settings import AcceptanceSettings, Profile
from covey_node.workers.fitness import lacking
from covey_node.workers.probes import summed_up
from covey_node.workers.programs import Place
from covey_node.workers.turn import TurnFailed

_REMEDY = "See its `command`, `setup`, `env` and `readable`. The node has the PATH that it was started with."
_TURN_ON = "Run `covey config set task_acceptance.enabled true`."


async def probe(settings: Callable[[], AcceptanceSettings], profiles: Profiles, examiner: Examiner) -> list[Probe]:
    found = []
    for profile in settings().profiles:
        seen = Probe(result="ok", text="lacks no program that can be looked for")
        if not profiles.enabled:
            seen = Probe(result="warn", text="is not used, since checks are off", remedy=_TURN_ON)
        elif faults := [fault async for fault in _faults(profile, profiles, examiner)]:
            seen = summed_up(faults)
            seen.remedy = _REMEDY
        seen.check = f"profile {profile.name}"
        found.append(seen)
    return found


async def _faults(profile: Profile, profiles: Profiles, examiner: Examiner) -> AsyncIterator[Probe]:
    for doubt in profiles.doubts(profile):
        yield Probe(result="warn", text=f"it {doubt}")
    try:
        async with examiner.empty_bench(profile) as bench:
            place = Place(bench.copy, bench.environment(), bench.confinement)
            # Such a folder of the PATH is filled by the candidate.
            from_the_copy = any(
                not os.path.isabs(folder) or folder.startswith(str(bench.copy))
                for folder in place.env["PATH"].split(os.pathsep)
            )
            for what, script in [("its setup", profile.setup), *(("it", each) for each in profile.commands.values())]:
                missing, certain = await place.lacks_for(script, prepared=bool(profile.setup) and what == "it")
                if missing:
                    yield lacking(what, missing, certain and not from_the_copy)
    except (TurnFailed, OSError) as error:
        yield Probe(result="fail", text=f"its check could not run: {error}")
