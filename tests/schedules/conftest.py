import pytest

from tests.watchers.bench import a_bench


@pytest.fixture
async def bench(tmp_path, caplog):
    async with a_bench(tmp_path, caplog) as bench:
        yield bench
