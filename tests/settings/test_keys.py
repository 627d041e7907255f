import subprocess
import sys

import pytest

from covey.errors import InvalidSettings
from covey_node.settings.keys import value_at

DATA = {"node": {"name": "a", "grace_s": None}, "labels": {"a.b": ["x"]}}


def test_a_key_finds_its_value():
    assert value_at(DATA, "labels.'a.b'.0") == "x"
    assert value_at(DATA, "node.grace_s") is None


@pytest.mark.parametrize("key", ["node.nme", "nod.name", "name", "node.name.x"])
def test_an_unknown_key_names_the_nearest(key):
    with pytest.raises(InvalidSettings, match=r"the nearest is node\.name$"):
        value_at(DATA, key)


@pytest.mark.parametrize(("module", "heavy"), [("keys", "pydantic"), ("keys", "tomlkit"), ("editing", "tomlkit")])
def test_slow_imports_wait_until_needed(module, heavy):
    code = f"import sys, covey_node.settings.{module}; print({heavy!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
