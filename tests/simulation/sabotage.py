"""Breaks a line of the product, to show that a simulation can fail."""

import inspect
import textwrap

from covey_node.operations.registry import _MARKED


def sabotage(monkeypatch, owner, method, sound, broken):
    source = textwrap.dedent(inspect.getsource(getattr(owner, method)))
    assert sound in source
    monkeypatch.setattr("covey_node.operations.registry._MARKED", dict(_MARKED))
    exec(source.replace(sound, broken), vars(inspect.getmodule(getattr(owner, method))), made := {})
    monkeypatch.setattr(owner, method, made[method])
