import asyncio
import functools
import logging
import os
import shutil

import pytest

from covey_node.settings.loading import load
from tests.simulation import checked_promises, checked_work
from tests.simulation.checked_work import CheckedWork
from tests.simulation.outermost import Outermost
from tests.simulation.world import SECRET, World


@pytest.fixture(autouse=True)
def _settings_of_a_cluster(monkeypatch):
    monkeypatch.setenv("COVEY_CLUSTER_SECRET", SECRET)
    # A thousand boots read the same few files.
    read = functools.cache(lambda model, path: load(model, path, os.environ))
    monkeypatch.setattr("covey_node.config.load", lambda model, path, environ: read(model, path))


@pytest.fixture
def logged_errors(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


@pytest.fixture
def checked(tmp_path, monkeypatch, logged_errors):
    """Runs a story of checked tasks, and holds the nodes to their promises."""
    outermost = Outermost(monkeypatch)
    template = World(tmp_path / "template", "template", lambda core: None)
    template.run(template.found(checked_work.settings))

    def simulate(seed, story):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        seen = CheckedWork()
        seen.world = world = World(shutil.copytree(template.folder, tmp_path / "run"), seed, seen.prepare)
        outermost.enter(world, seen.run_check)
        world.on_commit = seen.committed

        async def main():
            await world.start()
            # A user who waits in vain is told of by the promises.
            told = asyncio.gather(story(seen), return_exceptions=True)
            await asyncio.wait([told], timeout=150)
            await asyncio.sleep(90)
            world.raise_failures()
            assert not logged_errors()
            checked_promises.at_the_end(seen)
            if failure := told.result()[0]:
                raise failure

        world.run(main())
        return seen

    return simulate
