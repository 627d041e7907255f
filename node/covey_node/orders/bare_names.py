"""Puts `outputs/` before each bare output name in a shell command, and changes nothing else."""

import re
from collections.abc import Collection

from covey_node.orders.values import OUTPUTS

_PREFIX = f"{OUTPUTS}/"
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", re.DOTALL)
# The branch that fails is for Pythons before 3.11.5, as in covey/terminal.py.
_WORD = re.compile(rf"""(?<!\S)#[^\n]*|(?:[^\s<>|;&()`'"\\]|{_QUOTED.pattern}|(?!))++""", re.DOTALL)
_ASSIGNMENT = re.compile(r"[\w-]+=")
_SUBSTITUTION = re.compile(r"(?<=\$\()[^()]*|(?<=`)[^`]*(?=`)")
_TAKES_A_SCRIPT = re.compile(r"(?:\b(?:ba|da|z|k)?sh(?: +-\w+)* +-\w*c|\beval) +$")
_LOOK_BACK_CHARS = 40


def with_outputs(command: str, outputs: Collection[str]) -> str:
    names = {name for path in outputs if "/" not in (name := path.removeprefix(_PREFIX)) and name != path}
    if not names:
        return command
    # A name that fills a pair of quotes is whole at any depth, as in python -c "open('a.txt')".
    alone_in_quotes = rf"""(?<![\w/.}}'"-])(\\?['"])(?=(?:{"|".join(map(re.escape, names))})\1(?![\w/.-]))"""
    return _in_words(re.sub(alone_in_quotes, rf"\1{_PREFIX}", command), names)


def _in_words(script: str, names: Collection[str]) -> str:
    def rewritten(match: re.Match[str]) -> str:
        word = match[0]
        assignment = _ASSIGNMENT.match(word)
        for at in (0, assignment.end()) if assignment else (0,):
            if _QUOTED.sub(lambda part: part[1] or part[2] or part[3] or "", word[at:]) in names:
                return f"{word[:at]}{_PREFIX}{word[at:]}"
        before = script[max(match.start() - _LOOK_BACK_CHARS, 0) : match.start()]
        if word[0] in "'\"" and _QUOTED.fullmatch(word) and _TAKES_A_SCRIPT.search(before):
            return f"{word[0]}{_in_words(word[1:-1], names)}{word[0]}"
        return _QUOTED.sub(in_double_quotes, word)

    def in_double_quotes(part: re.Match[str]) -> str:
        return _SUBSTITUTION.sub(lambda inner: _in_words(inner[0], names), part[0]) if part[2] else part[0]

    return _WORD.sub(rewritten, script)
