import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.errors import InvalidArgument, LimitExceeded
from covey_node.orders.bare_names import with_outputs
from covey_node.orders.document import BLANK, MAX_ORDER_BYTES, Step, parse, read_file
from tests.orders.kit import order, step

CLEAN = order(step("`wc -l a_b*.txt > n.txt`", check="`test -s n.txt`", note="Gently."), cycle=2, outputs=["`n.txt`"])


def meaning(text):
    document = parse(text)
    return replace(document, steps=[replace(each, line=0) for each in document.steps])


def faults(text):
    with pytest.raises(InvalidArgument) as refusal:
        parse(text)
    return refusal.value.message.splitlines()[1:]


def test_every_part_of_an_order_is_read():
    document = parse(CLEAN.replace("# Job\n", "# Job\nversion: 2\nauthor:\ndate: 2030-01-02\n"))
    assert (document.title, document.version, document.author, document.date) == ("Job", "2", "", "2030-01-02")
    assert (document.goal, document.cycles, document.retries) == ("Get it done.", 2, 0)
    assert (document.outputs, document.verification) == (("outputs/n.txt",), "true")
    assert document.steps == (
        Step(1, 16, "Work", "Do it.", "stop", "wc -l a_b*.txt > n.txt", "test -s n.txt", "Gently."),
    )


@pytest.mark.parametrize(
    "typed",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "  \n\n"),
        lambda text: text.replace("`", ""),
        lambda text: text.replace("on failure: stop", "On_Failure: STOP").replace("General Setting", "general_setting"),
        lambda text: text.replace("- name: Work\n", "").replace("Gently.\n", "Gently.\n- name:   Work\n"),
        lambda text: re.sub(r"- ([a-z ]+):", r"* **\1:**", text),
        lambda text: re.sub(r"- ([a-z ]+):", r"**\1**:", text),
        lambda text: re.sub(r"- ([a-z ]+): ", "- \\1\uff1a", text).replace("cycle\uff1a2", "cycle\uff1a\uff12"),
        lambda text: re.sub(r"- (prompt|on|execute: `|check|note)", r"  \1", text),
        lambda text: text.replace("n.txt`\n- note", "n.txt`\uff0c結束碼為 `0` 即通過。\n- note"),
        lambda text: text.replace("## Step 1", "### STEP 01: Count").replace("## Goal", "##Goal:"),
        lambda text: text.replace("## Final", "---\n<!--\n## Step 7\n-->\n## Final"),
        lambda text: text.replace('"1.0"', "1.0  # fixed").replace("retry: 0", "retry: `0` (never)"),
        lambda text: text.replace("- `n.txt`", "These files:\n1. outputs/n.txt - the count"),
    ],
)
def test_an_order_as_people_type_it_means_the_same(typed):
    assert typed(CLEAN) != CLEAN
    assert meaning(typed(CLEAN)) == meaning(CLEAN)


@pytest.mark.parametrize(
    ("written", "command"),
    [
        ("echo  *a*  _b_ \\* &amp; <c> # d", "echo  *a*  _b_ \\* &amp; <c> # d"),
        ("echo `date` > log", "echo `date` > log"),
        ("`echo `date` > log`", "echo `date` > log"),
        ("`` echo `date` `` and it prints the day", "echo `date`"),
        ("`make` (it takes a while)\n  and prints a lot", "make"),
        ("`echo '\uff1a\u201c\xa0'`", "echo '\uff1a\u201c\xa0'"),
        ("make \\\n    all", "make \\\nall"),
        ("make\n\nThat builds it.", "make"),
        ("|\n  if x; then\n    # why\n    y\n  fi", "if x; then\n  # why\n  y\nfi"),
        ("\n  ```sh\n  cat <<E\n  - note: x\n\n  E\n  ```\n  Prose.", "cat <<E\n- note: x\n\nE"),
        ("\n```\n# a comment\n## Step 9\nls\n```", "# a comment\n## Step 9\nls"),
        ("none", ""),
        ("\n  - `make all`", "make all"),
        ("**`make all`**", "make all"),
        ("run `make all` twice", "make all"),
        ("執行\uff1a`make all`\uff0c結束碼為 `0`", "make all"),
    ],
)
def test_a_command_keeps_its_exact_characters(written, command):
    assert parse(order(step(written))).steps[0].execute == command


def test_a_value_may_run_over_several_lines():
    prompt = parse(order(step(prompt="Look at\n  both:\n  - name: the first\n\n  Note: 二つ目"))).steps[0].prompt
    assert prompt == "Look at\nboth:\n- name: the first\n\nNote: 二つ目"


def test_outputs_are_optional_and_relative_to_the_workspace():
    assert parse(order().replace("## Expected Outputs\n", "")).outputs == parse(order(outputs=["None"])).outputs == ()
    listed = ["a b.txt", "./top.txt", "`x/../y/z`: deep", "c.txt, d.txt", "outputs/c.txt", "e (1).csv (a table)"]
    assert parse(order(outputs=listed)).outputs == (
        *("outputs/a b.txt", "top.txt", "y/z", "outputs/c.txt", "outputs/d.txt", "outputs/e (1).csv"),
    )


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('---\nschema_version: "1.0"\n---\n', "", "line 1: the file must begin"),
        ('"1.0"', '"2.0"', "line 2: schema_version is"),
        ("schema_version", "schema", "line 1: the front matter has no schema_version"),
        ('"\n---', '"', "line 1: the front matter is never closed"),
        ("# Job\n", "", "line 4: there is no `# Title`"),
        ("# Job\n", "# Job\n# Other\n", "line 5: a second title"),
        ("Get it done.\n", "", "line 5: Goal is empty"),
        ("## Execution Procedure\n", "", "line 20: the section `## Execution Procedure` is missing"),
        ("## Execution", "## Extras\n## Execution", "line 12: an order has no section 'Extras'"),
        ("cycle: 2", "cycle: -1", "line 8: `cycle` must be a whole number"),
        ("retry: 0", "retry: 1.5", "line 9: `retry` must be a whole number"),
        ("- retry: 0\n", "", "line 7: General Setting has no `retry`"),
        ("- `n.txt`", "- ../n.txt", "line 11: the output '../n.txt' leaves the workspace"),
        ("- `n.txt`", "- /etc/n.txt", "line 11: the output '/etc/n.txt' leaves the workspace"),
        ("- `n.txt`", "- logs/", "line 11: the output 'logs/' is a folder"),
        ("- `n.txt`", "- *.txt", "line 11: the output '*.txt' has a pattern"),
        ("- `n.txt`", "The count of lines", "line 11: write each output as an item"),
        ("Step 1", "Step 2", "line 13: Step 2 stands where Step 1 belongs"),
        ("## Final", "## Step 1\n## Final", "line 20: Step 1 was given before, on line 13"),
        ("Work", "字" * 65, "line 14: `name` has 65 characters"),
        ("Do it.", "", "line 15: `prompt` is empty"),
        ("stop", "retry", "line 16: `on failure` must be stop or continue"),
        ("`wc -l a_b*.txt > n.txt`", "", "line 18: `check` needs an `execute`"),
        ("> n.txt`", "> n.txt", "line 17: `execute` has a backtick that is never closed"),
        ("> n.txt`", "> n.txt` && `sync`", "line 17: `execute` goes on after its closing backtick"),
        ("`wc -l a_b*.txt > n.txt`", "\n  1. `make`\n  2. `sync`", "line 17: `execute` is a list"),
        ("wc -l", "wc\xa0-l", "line 17: `execute` has a no-break space"),
        ("- check", "- chekc", "line 18: there is no field `chekc`; did you mean `check`?"),
        ("- check", "  - check", "line 18: `check` is indented"),
        ("- note: Gently.", "- timeout: 5", "line 19: there is no field `timeout` here"),
        ("- note: Gently.", "- name: Again", "line 19: `name` was given before, on line 14"),
        ("execute: true", "success condition: fine", "line 20: Final Verification has no `execute`"),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, fault):
    (found,) = faults(CLEAN.replace(old, new))
    assert found.startswith(fault)


def test_every_fault_is_named_at_once():
    text = CLEAN.replace("cycle: 2", "cycle: x").replace("stop", "").replace("- `n.txt`", "- ~/n")
    assert [fault.split(":")[0] for fault in faults(text)] == ["line 8", "line 11", "line 16"]


def test_the_blank_order_lacks_only_what_its_writer_must_say():
    assert [fault.split(": ")[1] for fault in faults(BLANK)] == [
        *("Goal is empty", "`name` is empty", "`prompt` is empty", "`execute` is empty"),
    ]


def test_a_file_may_have_64_kib_of_utf_8(tmp_path):
    (file := tmp_path / "Task.md").write_text(CLEAN.ljust(MAX_ORDER_BYTES))
    assert parse(read_file(file)).title == "Job"
    with pytest.raises(LimitExceeded):
        parse(CLEAN.ljust(MAX_ORDER_BYTES + 1))
    file.write_text(CLEAN.replace("Job", "Café"), encoding="latin-1")
    with pytest.raises(InvalidArgument, match="line 4: this is not UTF-8"):
        read_file(file)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, len(CLEAN)), st.integers(0, 30), st.text("`#-*:\n \"'\\|>a1字", max_size=8))
def test_any_slip_gives_an_order_or_faults_with_lines(at, cut, put):
    text = CLEAN[:at] + put + CLEAN[at + cut :]
    try:
        document = parse(text)
    except InvalidArgument:
        assert all(1 <= int(re.match(r"line (\d+): ", each)[1]) <= text.count("\n") + 1 for each in faults(text))
    else:
        assert document.verification and all(each.execute or not each.check for each in document.steps)


@pytest.mark.parametrize(
    "command",
    [
        "date>@a.txt;cat <@a.txt|wc&&(cat @a.txt)",
        "test -s \"@a.txt\" -a -s '@a.txt'",
        "dd of=@a.txt --log=\"@a.txt\" '@b c.txt' @b\\ c.txt",
        'echo "$(cat @a.txt)" `cat @a.txt`',
        "sh -ec 'date > @a.txt'",
        "python -c \"open('@a.txt', 'w')\"",
        "cat outputs/a.txt ./a.txt x/a.txt a.txt.bak data.txt a-txt $D/a.txt \"$D\"/'a.txt' 'old a.txt' top.txt",
        "# don't\ncat @a.txt # isn't",
    ],
)
def test_a_bare_output_name_is_completed_only_as_a_whole_word(command):
    outputs = ["outputs/a.txt", "outputs/b c.txt", "top.txt"]
    assert with_outputs(command.replace("@", ""), outputs) == command.replace("@", "outputs/")
