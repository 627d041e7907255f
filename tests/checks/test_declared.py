"""Reading `.covey.toml`."""

import pytest

from covey.errors import InvalidArgument
from covey_node.checks import declared

UNIT = '[[checks]]\nname = "unit"\ncommand = ["""sh \\\ncheck.sh\n"""]\n'


def test_a_byte_order_mark_and_crlf_change_nothing():
    saved = b"\xef\xbb\xbf" + UNIT.replace("\n", "\r\n").encode()
    assert declared.text_of(saved) == UNIT
    assert declared.parse(UNIT)[0].command == ("sh check.sh\n",)


def test_a_file_that_declares_no_check_is_as_none():
    assert declared.text_of(b"# later\n") == ""


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (UNIT + "attempts = three", "line 6: not valid TOML"),
        (UNIT + "attempts = 0", "checks.0.attempts"),
        (UNIT + "base_test = []", "base_tests"),
        (UNIT + "base_tests = ['../x']", "checks.0.base_tests: '../x' must be a path inside"),
        (UNIT + "roles = ['coder']", "checks.0.roles: is only for a node's profiles"),
        (UNIT + "repository = '/'", "checks.0.repository: is only for a node's profiles"),
        (UNIT + "on = 'moon'", "checks.0.on"),
        (UNIT + "on = { gpu = true }", "checks.0.on: must be"),
        (UNIT + "tolerate_base_failures = true", "needs the names of the tests"),
        (UNIT * 2, "two checks are named unit"),
        (UNIT.replace("[[checks]]", "[checks]"), "checks"),
        (UNIT.encode("utf-16"), "line 1: is not UTF-8"),
        (UNIT + "#" * declared.MAX_BYTES, "64 KiB"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_refused_by_its_line_or_key(content, said):
    with pytest.raises(InvalidArgument, match=r"\.covey\.toml: ") as refusal:
        declared.text_of(content if isinstance(content, bytes) else content.encode())
    assert said in refusal.value.message


async def test_a_bad_file_refuses_the_send(client, repo):
    repo.commit({".covey.toml": UNIT + "attempts = 0"})
    with pytest.raises(InvalidArgument, match=r"checks\.0\.attempts"):
        await client.run("coder@a", "true", **repo.worktree)
