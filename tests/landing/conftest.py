import pytest

from tests.landing.kit import App


@pytest.fixture
async def owner(mesh):
    async with mesh[0].client() as client:
        yield client


@pytest.fixture
def app(tmp_path):
    yield (made := App(tmp_path / "app"))
    made.require_only_green_tips()
