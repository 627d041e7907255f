import re

import pytest

from covey_node.config import Settings
from covey_node.settings.loading import load
from tests.cluster import ROOT


@pytest.mark.parametrize("page", ["watchers", "schedules"])
def test_the_settings_in_the_manual_are_valid(page, tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    (tmp_path / "covey.toml").write_text("\n".join(examples))
    assert getattr(load(Settings, tmp_path / "covey.toml", {}), page) != getattr(Settings(), page)
