"""Fixtures for running commands with and without the sandbox."""

import pytest

from covey_node.workspaces.sandbox import Confinement, bubblewrap_fault


@pytest.fixture
def bubblewrap():
    if fault := bubblewrap_fault():
        pytest.skip(fault)


@pytest.fixture(params=["keeper", pytest.param("sandbox", marks=pytest.mark.system)])
def confinement(request, tmp_path):
    if request.param == "keeper":
        return None
    request.getfixturevalue("bubblewrap")
    return Confinement(writable=(tmp_path,))
