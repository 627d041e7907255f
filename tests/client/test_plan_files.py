"""Plan files as people write them."""

import json

import pytest

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import MAX_PLAN_TASKS, MAX_REQUEST_BYTES, MIB
from covey.plans import parse_plan, read_plan
from covey.v1.task_pb2 import TaskSpec


def specs(text, prefix=""):
    return {task.task_id: task.spec for task in parse_plan(text, default_id="p", prefix=prefix).tasks}


@pytest.mark.parametrize(
    "text",
    [
        "tasks:\n- {id: a, prompt: 😀}\n- {id: b, prompt: y, after-any: a}",
        "\ufeff---\r\ntasks:\r\n  a: {prompt: 😀}\r\n  b: {prompt: y, after_any: [a], after: }\r\n---\r\n",
        "- &a {id: a, prompt: 😀}\n- {<<: *a, id: b, prompt: y, after_any: a}",
        json.dumps(
            [{"id": "a", "prompt": "😀", "worker": None}, {"id": "b", "prompt": "y", "after_any": ["a"]}],
            indent="\t",
        ),
    ],
)
def test_every_form_gives_the_same_plan(text):
    assert specs(text) == {"a": TaskSpec(prompt="😀"), "b": TaskSpec(prompt="y", after_any=["a"])}


def test_scalars_stay_as_typed():
    text = "- {id: 010, prompt: true, worker: no, due: 2030-01-02T03:04:05Z, labels: {py-v: 3.10}}"
    assert specs(text) == {
        "010": TaskSpec(prompt="true", worker="no", due="2030-01-02T03:04:05Z", labels={"py-v": "3.10"})
    }
    assert list(specs('[{"id": 1.50, "prompt": "x"}]')) == ["1.50"]


@pytest.mark.parametrize(("typed", "seconds"), [("1.5", 1.5), ("30s", 30), ("5m", 300), ("1h30m", 5400)])
def test_a_timeout_is_seconds_or_a_span(typed, seconds):
    assert specs(f"- {{id: a, prompt: x, timeout: {typed}}}")["a"].timeout_s == seconds


def test_defaults_fill_in_and_make_no_task_wait_for_itself():
    text = "defaults: {prompt: x, after: a, required: yes}\ntasks: {a: , b: {required: false}}"
    assert specs(text) == {"a": TaskSpec(prompt="x", required=True), "b": TaskSpec(prompt="x", after=["a"])}


def test_a_prefix_spares_dependencies_outside_the_plan(tmp_path):
    path = tmp_path / "night.yaml"
    path.write_text("- {id: a, prompt: x, after: [b, old]}\n- {id: b, prompt: x}", encoding="utf-8-sig")
    plan = read_plan(path, prefix="1-")
    assert (plan.plan_id, [task.task_id for task in plan.tasks]) == ("1-night", ["1-a", "1-b"])
    assert plan.tasks[0].spec.after == ["1-b", "old"]


def test_every_fault_is_listed_with_its_line():
    lines = [
        "- id: a",
        "  promt: x",
        "- id: a",
        "  prompt: [x]",
        "  after-any: b",
        "  after_any: c",
        "- text",
    ]
    with pytest.raises(InvalidArgument) as refusal:
        specs("\n".join(lines))
    assert refusal.value.message.splitlines() == [
        "The plan has 6 faults:",
        "  line 1: the task 'a' has no prompt",
        "  line 2: unknown key 'promt' in a task; did you mean 'prompt'?",
        "  line 3: the id 'a' is used twice, first on line 1",
        "  line 4: prompt must be text; quote it if it holds brackets or ': '",
        "  line 6: 'after_any' is in a task twice, first on line 5",
        "  line 7: a task must be a mapping of `key: value` pairs",
    ]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "line 1: a plan needs `tasks`"),
        ('[{"id": "a",\n"id": "b", "prompt": "x"}]', "line 2: 'id' is in a task twice"),
        ('[{"id": "a", "prompt": "\\ud800"}]', "line 1: .*surrogate"),
        ("tasks:\n\t- id: a", r"line 2: not YAML or JSON at '\\t- id"),
        ("[" * 30 + "]" * 30, "nested deeper"),
        ("- id: a\n  prompt: !important fix it", "line 2: !important is a YAML tag"),
        ("- id: a\n  prompt: \x1b", "line 2: the character"),
        ("- {id: a, prompt: x, timeout: -1}", "timeout must be"),
        ("- {id: a, prompt: x, timeout: 31d}", "at most 30 days"),
        ("- {id: a, prompt: x, required: maybe}", "true or false"),
        ("defaults: {id: a}", "unknown key 'id' in defaults"),
        ("tasks: {a: {id: b, prompt: x}}", "another id"),
        ("id:\xa0p\ntasks:\n- id: a", "line 1 has a no-break space"),
        ('{\n// why: this\n"id": "p"}', "line 2 has a comment"),
        ('\n// exported\n{"id":"p"}', "line 2: remove this comment"),
        ("```yaml\nid: p\n```", "line 1: remove the Markdown fence"),
        ("&a [*a]", "names no anchor"),
        ("a: 1\n---\nb: 2", "line 3: a second document"),
        pytest.param("[" * 100_000, "nested deeper|nesting depth", id="deep"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(text, fault):
    with pytest.raises(InvalidArgument, match=fault):
        specs(text)


def test_an_unreadable_file_is_refused_with_the_cause(tmp_path):
    path = tmp_path / "plan.yaml"
    with pytest.raises(InvalidArgument, match="No such file"):
        read_plan(path)
    path.write_bytes(b"- id: a\n  prompt: caf\xe9")
    with pytest.raises(InvalidArgument, match=r"Line 2 .* not UTF-8"):
        read_plan(path)


OVERSIZED = {
    "aliases": lambda: "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
    "defaults": lambda: json.dumps({"defaults": {"prompt": "x" * MIB}, "tasks": dict.fromkeys(range(17))}),
    "bytes": lambda: "#" * (MAX_REQUEST_BYTES + 1),
    "tasks": lambda: "- {}\n" * (MAX_PLAN_TASKS + 1),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_a_plan_past_a_limit_is_refused(kind):
    with pytest.raises(LimitExceeded):
        specs(OVERSIZED[kind]())
