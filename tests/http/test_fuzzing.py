"""schemathesis, on the OpenAPI document that a real node serves."""

import re
import subprocess
import sys

import pytest

from covey.methods import METHODS
from tests.cluster import ROOT


@pytest.mark.system
@pytest.mark.timeout(900)
def test_schemathesis_finds_no_500_and_no_answer_that_differs_from_the_document(tmp_path):
    script = 'ip link set lo up && exec "$0" -m tests.http.fuzzing "$1"'
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", script, sys.executable, tmp_path]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    print(ran.stdout)
    assert ran.returncode == 0, ran.stderr
    assert int(re.search(r"Tested: (\d+)", ran.stdout)[1]) > len(METHODS)
