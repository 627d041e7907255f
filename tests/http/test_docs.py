"""The first example of docs/http.md, run as it is written."""

import re
import subprocess

import pytest

from tests.cluster import ROOT, SH
from tests.http.web import with_http


@pytest.mark.system
def test_the_curl_example_works(cluster):
    node = cluster.node(**with_http(workers={"shell": SH}))
    example = re.search(r"```sh\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.DOTALL)[1]
    example = example.replace("~/.covey", str(node.home)).replace("127.0.0.1:18800", node.listen["http"])
    script = f'curl() {{ command curl --noproxy "*" --fail --silent "$@"; }}\n{example}'
    printed = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
    for part in ('"taskId": "hello-1"', "event: end", '"closedBy": "result"', '"report": "again'):
        assert part in printed
