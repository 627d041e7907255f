"""Takes a command, or the paths of outputs, out of the Markdown around them. A slip is a `ValueError`."""

import itertools
import posixpath
import re
import textwrap

from covey_node.orders.outline import BULLET, Field

OUTPUTS = "outputs"

_NOTHING = re.compile(r"[(\uff08]?(|-|\u2014|none|n/a|無|无|なし)[)\uff09]?[.\u3002]?", re.IGNORECASE)
_FENCED = re.compile(r"^[ \t]*(`{3,}|~{3,}) ?[\w-]*[ \t]*\n(.*?)^[ \t]*\1", re.DOTALL | re.MULTILINE)
# No command begins with these: a word for "run" in English or in another script, or the marks for bold.
_LEAD = r"(?:(?i:run|execute):? +|[^\x00-\x7f]+:? *)?(?:\*\*)?"
_SPAN = re.compile(rf"{_LEAD}(`+)(?!`)(.*?)(?<!`)\1(?!`)(.*)", re.DOTALL)
_SECOND_COMMAND = re.compile(r"\s*(?:&&|\|\|?|>>?)\s|[\s,;]*(?:(?:and|then)\s+)*`|[ \t]*\n\s*- `")
_QUOTED_PATH = re.compile(r"(?:`([^`]+)`|[\"\u201c]([^\"\u201d]+)[\"\u201d]|\*\*(.+?)\*\*)(?:[\s,\u3001\uff0c]|and\b)*")
_PROSE_AFTER_A_PATH = re.compile(r"(?<=\S)(\.\w{1,10})(?:\s+[-\u2013\u2014#(]|:\s|\s*[\uff1a\uff08]).*")
_BETWEEN_PATHS = re.compile(r",\s+|[\u3001\uff0c]")
_EXTENSION = re.compile(r"\.\w{1,10}$")
_MAX_PATH_BYTES = 255


def means_nothing(text: str) -> bool:
    return bool(_NOTHING.fullmatch(text.strip()))


def command_of(field: Field) -> str:
    command = _as_written(field)
    # Pasted from a page, it looks like a space, but a shell takes it as a part of a word.
    if "\xa0" in re.sub(r"'[^']*'|\"[^\"]*\"", "", command):
        raise ValueError("has a no-break space (U+00A0); type a plain space, or put it inside quotes")
    return command


def _as_written(field: Field) -> str:
    text = field.text
    fenced = _FENCED.search(text)
    if fenced and (fenced.start() == 0 or not text.startswith("`")):
        return textwrap.dedent(fenced[2]).strip()
    if not field.first and (bullet := BULLET.match(text)):
        if BULLET.match(text.partition("\n")[2].lstrip()):
            raise ValueError("is a list; join its commands with &&, or give each a step")
        text = text[bullet.end() :]
        if not _SPAN.fullmatch(text):
            return text
    if span := _SPAN.fullmatch(text):
        return _in_backticks(*span.groups())
    if text.startswith("`"):
        if text.strip("` "):
            raise ValueError("has a backtick that is never closed")
        return ""
    # A paragraph below the list is prose, where an indented line goes on with the command.
    kept = list(field.more)
    for at, (above, line) in enumerate(itertools.pairwise(kept)):
        if not above.text.strip() and line.text.strip() and line.indent <= field.line.indent:
            kept = kept[:at] if field.joined(kept[:at]) else kept
            break
    return "" if means_nothing(text := field.joined(kept)) else text


def _in_backticks(marks: str, command: str, after: str) -> str:
    # As in `echo `date` > log`, where Markdown would end the command at the second backtick.
    if marks == "`" and command.endswith((" ", "=", '"')) and re.match(r"[A-Za-z$./][^`]*`", after):
        if after.endswith("`") and after.count("`") % 2 == 0:
            return f"{command}`{after[:-1]}"
        raise ValueError("has backticks inside backticks; put the command between double ones, or use $(...)")
    if _SECOND_COMMAND.match(after):
        raise ValueError("goes on after its closing backtick; put the whole command inside one pair")
    return command.strip()


def paths_of(item: str) -> list[str]:
    """The outputs that one item of the list names, relative to the workspace."""
    names, at = [], 0
    while quoted := _QUOTED_PATH.match(item, at):
        names.append(next(filter(None, quoted.groups())).strip("`"))
        at = quoted.end()
    if not names and "`" in item:
        names = re.findall(r"`([^`]+)`", item)
        if len(names) != 1:
            raise ValueError("does not say which file is meant; begin it with the file's name in backticks")
    if not names:
        names = _BETWEEN_PATHS.split(bare := _PROSE_AFTER_A_PATH.sub(r"\1", item))
        if not all(_EXTENSION.search(name) for name in names):
            names = names[:1] if _EXTENSION.search(names[0]) else [bare]
    return [_in_the_workspace(name.strip()) for name in names]


def _in_the_workspace(name: str) -> str:
    if "\\" in name:
        raise ValueError("has a backslash; write paths with /")
    path = posixpath.normpath(name if "/" in name else f"{OUTPUTS}/{name}")
    if re.match(r"[/~]|[A-Za-z]:/", name) or path.split("/")[0] == "..":
        raise ValueError("leaves the workspace; paths are relative to it")
    if name.rsplit("/", 1)[-1] in ("", ".", ".."):
        raise ValueError("is a folder; name each file")
    if "*" in name or name.startswith("$"):
        raise ValueError("has a pattern or a variable; name each file")
    if len(path.encode()) > _MAX_PATH_BYTES:
        raise ValueError(f"is longer than {_MAX_PATH_BYTES} bytes")
    return path
