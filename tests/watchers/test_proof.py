import contextlib

import pytest
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Value
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.errors import EvidenceRefused, LimitExceeded
from covey.v1.task_pb2 import Task
from covey.v1.watcher_pb2 import Proof
from covey_node.watchers.proof import Demand
from covey_node.watchers.settings import WatcherSettings

ANY = {"accept": ["test", "output", "link"], "link_hosts": ["Example.com"]}


def judge(evidence, rule=ANY, **general):
    config = WatcherSettings(evidence={"t": rule} if rule else {}, **general)
    return Demand(config, Task(type="t")).judge(ParseDict(evidence, Value()))


@pytest.mark.parametrize(
    ("evidence", "kept"),
    [
        ({"type": "test", "passed": 1, "failed": 0}, Proof(type="test", passed=1)),
        (' {"passed": 3, "failed": 0, "type": "test"}\n', Proof(type="test", passed=3)),
        ({"type": "test", "passed": 1, "failed": 0, "by": "make"}, Proof(type="test", passed=1, text='{"by": "make"}')),
        ("x" * 40, Proof(type="output", text="x" * 40)),
        ({"type": "output", "text": "é" * 40}, Proof(type="output", text="é" * 40)),
        ("https://example.com/ shows the new page since noon", None),
        (" https://example.com/pr/1\n", Proof(type="link", url="https://example.com/pr/1")),
        ({"type": "link", "url": "HTTP://ci.EXAMPLE.com.:80"}, Proof(type="link", url="HTTP://ci.EXAMPLE.com.:80")),
    ],
)
def test_right_proof_is_kept(evidence, kept):
    assert judge(evidence) == (kept or Proof(type="output", text=evidence))


@pytest.mark.parametrize(
    ("evidence", "said"),
    [
        (None, "none came"),
        ("  ", "none came"),
        ({"type": "test", "passed": 0, "failed": 0}, "0 passed"),
        ({"type": "test", "passed": 9, "failed": 1}, "1 failed"),
        ({"type": "test", "passed": 9}, "`failed`"),
        ({"type": "test", "passed": True, "failed": 0}, "`passed`"),
        ({"type": "test", "passed": 1.5, "failed": 0}, "`passed`"),
        ({"type": "test", "passed": 1, "failed": -1}, "`failed`"),
        ('{"type": "test", "passed": N, "failed": 0}', "not JSON"),
        ('{"type": "test", "passed": 100, "failed": 100}', "100 failed"),
        ("x" * 39, "39 characters"),
        ({"type": "output", "text": "x" + " " * 50}, "1 characters"),
        ({"type": "output", "padding": "x" * 50}, "0 characters"),
        ("ftp://example.com/" + "x" * 40, "not an http or https"),
        ("https://notexample.com/" + "x" * 40, "not an accepted host"),
        ("https://example.com.other.test", "not an accepted host"),
        ("https://example.com@other.test", "not an accepted host"),
        ("https://other.test\\@example.com", "not an http or https"),
        ({"type": "link", "url": "https://[oops"}, "not an http or https"),
        ({"type": "link", "url": 5}, "must be a string"),
        ({"type": "photo"}, "'photo' is not accepted"),
        ({"passed": 1}, "with a `type`"),
        ([1], "with a `type`"),
    ],
)
def test_wrong_proof_is_refused_with_the_cause_and_what_is_required(evidence, said):
    with pytest.raises(EvidenceRefused, match=said) as refusal:
        judge(evidence)
    assert "at least 40 characters" in refusal.value.details["required"]


def test_a_rule_takes_the_general_limits_unless_it_has_its_own():
    general = {"min_output_chars": 3, "link_hosts": ["example.org"]}
    assert judge("abc", {"accept": ["output"]}, **general).type == "output"
    assert judge("http://other.test", {"accept": ["link"], "link_hosts": []}, **general).type == "link"
    for evidence, rule in (
        ("abc", {"accept": ["output"], "min_output_chars": 4}),
        ("http://a.b", {"accept": ["link"]}),
    ):
        with pytest.raises(EvidenceRefused):
            judge(evidence, rule, **general)


def test_without_a_rule_evidence_is_optional_but_verified_must_be_true():
    assert (judge(None, None), judge("ok", None)) == (Proof(), Proof(type="output", text="ok"))
    with pytest.raises(EvidenceRefused):
        judge({"type": "verified"}, None)
    with pytest.raises(LimitExceeded, match="64 KiB"):
        judge("x" * 70_000, None)


LEAVES = (
    st.none()
    | st.booleans()
    | st.floats()
    | st.text('{}":/[@ .htp', max_size=20)
    | st.sampled_from(["test", "link", "output", "http://"])
)
KEYS = st.sampled_from(["type", "passed", "failed", "url", "text", "other"])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(LEAVES | st.dictionaries(KEYS, LEAVES | st.lists(LEAVES, max_size=2)))
def test_any_json_is_refused_or_is_proof_that_the_rule_accepts(evidence):
    with contextlib.suppress(EvidenceRefused):
        assert judge(evidence).type in ANY["accept"]
