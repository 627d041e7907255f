"""Reads the proof that comes with a done signal, and judges it by the task's rule."""

import json
import re
from urllib.parse import urlsplit

from google.protobuf.json_format import MessageToDict, Parse, ParseError
from google.protobuf.struct_pb2 import Value

from covey.errors import EvidenceRefused, LimitExceeded
from covey.limits import MAX_EVIDENCE_BYTES
from covey.v1.task_pb2 import Task
from covey.v1.watcher_pb2 import Proof
from covey_node.watchers.settings import WatcherSettings

_VERIFIED = "verified"
_MOST_TESTS = 2**32 - 1
# A command line, and often an agent, can only pass an object as text.
_OBJECT_AS_TEXT = re.compile(r'\s*\{.*"type"\s*:\s*"(test|output|link|verified)"', re.DOTALL)
_EXAMPLES = {
    "test": '{"type": "test", "passed": N, "failed": 0}',
    "output": "OUTPUT",
    "link": "URL",
    _VERIFIED: '{"type": "verified"}',
}


class _Wrong(Exception):
    """Says what is wrong with the proof."""


class Demand:
    """What the done signal for one task must bring."""

    def __init__(self, settings: WatcherSettings, task: Task) -> None:
        rule = settings.rule_for(task)
        self._task = task
        self._accepted = rule.accept if rule else ()
        self._min_chars = (rule and rule.min_output_chars) or settings.min_output_chars
        self._hosts = rule.link_hosts if rule and rule.link_hosts is not None else settings.link_hosts

    @property
    def required(self) -> str:
        """Empty where no rule applies."""
        where = f" on {' or '.join(self._hosts)} (subdomains too)" if self._hosts else ""
        wording = {
            "test": f"test (a run with passed at least 1 and failed 0, as {_EXAMPLES['test']})",
            "output": f"output (at least {self._min_chars} characters of it)",
            "link": f"link (an http or https URL{where})",
            _VERIFIED: f"verified (the node's own check has accepted the task, as {_EXAMPLES[_VERIFIED]})",
        }
        return ", or ".join(wording[sort] for sort in self._accepted)

    @property
    def example(self) -> str:
        return _EXAMPLES[self._accepted[0]] if self._accepted else ""

    def judge(self, evidence: Value) -> Proof:
        """The proof to keep, or a refusal."""
        if (size := evidence.ByteSize()) > MAX_EVIDENCE_BYTES:
            raise LimitExceeded(f"evidence has {size:,} bytes; the limit is 64 KiB", limit="max_evidence_bytes")
        try:
            proof = _read(evidence)
            # Even where nothing is demanded, this one is never taken on the sender's word.
            if proof.type == _VERIFIED and (label := self._task.verification.label) != _VERIFIED:
                raise _Wrong(f"no check of the node's has accepted the task, which is {label}")
            if self._accepted:
                self._check(proof)
        except _Wrong as wrong:
            required = self.required or "nothing; evidence is optional, as text or an object with a type"
            raise EvidenceRefused(str(wrong), f"Required: {required}.", required=required) from None
        return proof

    def _check(self, proof: Proof) -> None:
        if not proof.type:
            raise _Wrong("this watcher needs evidence, and none came")
        if proof.type not in self._accepted:
            raise _Wrong(f"evidence of type {proof.type[:40]!r} is not accepted for this task")
        if proof.type == "test" and (proof.passed < 1 or proof.failed):
            raise _Wrong(f"the test run has {proof.passed} passed and {proof.failed} failed")
        if proof.type == "output" and (chars := len(proof.text.strip())) < self._min_chars:
            raise _Wrong(f"the output has {chars} characters, fewer than {self._min_chars}")
        if proof.type == "link":
            if not (host := _web_host(proof.url)):
                raise _Wrong("the link's url is not an http or https URL")
            if self._hosts and not any(f".{host}".endswith(f".{allowed}") for allowed in self._hosts):
                raise _Wrong(f"the link is on {host[:200]}, which is not an accepted host")


def _read(evidence: Value) -> Proof:
    try:
        given: object = MessageToDict(evidence)
    except ValueError:
        raise _Wrong("evidence has a number that is not finite") from None
    if given is None:
        return Proof()
    if isinstance(given, str) and _OBJECT_AS_TEXT.match(given):
        given = _parse_object(given)
    if isinstance(given, str):
        text = given.strip()
        return Proof(type="link", url=text) if _is_url(text) else Proof(type="output" if text else "", text=text)
    if not isinstance(given, dict) or not isinstance(sort := given.get("type"), str) or not sort:
        raise _Wrong("evidence must be a string, or an object with a `type`")
    proof = Proof(type=sort)
    if sort == "test":
        proof.passed, proof.failed = _take_count(given, "passed"), _take_count(given, "failed")
    elif sort == "link":
        proof.url = _take_text(given, "url", "link").strip()
    proof.text = _take_text(given, "text", "output")
    # Other fields, such as the command that ran the tests, are kept, but cannot stand in for an output.
    if (rest := {key: value for key, value in given.items() if key != "type"}) and sort != "output":
        proof.text = f"{proof.text} {json.dumps(rest, ensure_ascii=False, sort_keys=True)}".strip()
    return proof


def _parse_object(text: str) -> object:
    try:
        return MessageToDict(Parse(text, Value()))
    except (ParseError, ValueError) as error:
        raise _Wrong(f"evidence looks like an object, but is not JSON ({str(error)[:200]})") from None


def _take_count(given: dict[str, object], field: str) -> int:
    count = given.pop(field, None)
    if isinstance(count, bool) or not isinstance(count, int | float) or count % 1 or not 0 <= count <= _MOST_TESTS:
        raise _Wrong(f"evidence of a test needs `{field}`, as a whole number")
    return int(count)


def _take_text(given: dict[str, object], field: str, synonym: str) -> str:
    text = given.pop(field if field in given else synonym, "")
    if not isinstance(text, str):
        raise _Wrong(f"the evidence's `{field}` must be a string")
    return text


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
    except ValueError:
        return False
    return bool(parts.scheme and parts.netloc) and text.isprintable() and " " not in text


def _web_host(url: str) -> str:
    # A browser takes a backslash for a slash, and would go to another host than the one parsed here.
    if not _is_url(url) or "\\" in url or (parts := urlsplit(url)).scheme not in ("http", "https"):
        return ""
    return (parts.hostname or "").removesuffix(".")
