"""Finds out whether the programs that a setting names are there, without running them."""

import contextlib
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.sandbox import Confinement

MISSING = "is missing, not executable, or hidden by the sandbox"

# Prints the name of what is missing. A word of the shell's own has no path.
_FIND_PROGRAM = r"""
runs() { found=$(command -v -- "$1") && case $found in */*) [ -f "$found" ] && [ -x "$found" ] ;; esac; }
runs "$0" || { printf %s "$0"; exit 1; }
[ -f "$found" ] && [ "$(head -c 2 "$found")" = '#!' ] || exit 0
set -f
set -- $(head -n 1 "$found" | cut -c 3-)
runs "$1" || { printf %s "$1"; exit 1; }
case $1:$2 in *:-* | *:*=*) ;; */env:*) runs "$2" || { printf %s "$2"; exit 1; } ;; esac
"""
_FIND_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
# Modules that are no part of the repository which they test.
_TOOLS = ("pytest", "pip", "tox", "nox", "mypy", "ruff", "coverage")
_SCRIPT = re.compile(r"[^-].*\.(py|sh|[cm]?js|ts|rb|pl)")
_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|(ba|da|z)?sh|node|ruby|perl)")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PLAIN_WORD = re.compile(r"[\w./+@-]+")
_SEPARATORS = ("&&", ";", "|", "\n")
# After these, what a name stands for, or whether it is needed, is known only by running the script.
_OPAQUE = (".", "source", "export", "eval", "alias", "command", "exit", "if", "case", "for", "while", "until")
_HARMLESS = ("cd", "set", "echo", "printf", "true", "test", "mkdir", "touch", "cat")


@dataclass(frozen=True, slots=True)
class Place:
    """Where a program would start."""

    cwd: Path
    env: Mapping[str, str]
    confinement: Confinement | None

    async def run(self, *argv: str) -> tuple[int, str]:
        """For a command that says little."""
        async with process_tree(argv, cwd=self.cwd, env=self.env, confinement=self.confinement) as process:
            process.stdin.close()
            status = await process.wait()
        said = await process.stdout.read() or await process.stderr.read()
        return status, said.decode(errors="replace")

    async def lacks(self, words: Sequence[str], *, relative: bool = True) -> str:
        """What is missing of a command, if anything. Without `relative`, the files of its folder are yet to come."""
        program, *arguments = words
        if "/" in program and not (relative or os.path.isabs(program)):
            return ""
        status, missing = await self.run("/bin/sh", "-c", _FIND_PROGRAM, program)
        if status:
            return program if missing == program else f"{missing!r}, which {program} names in its first line,"
        match arguments:
            case ["-m", module, *_] if module in _TOOLS and Path(program).name.startswith("python"):
                if (await self.run(program, "-c", _FIND_MODULE, module))[0]:
                    return f"{program}'s module {module}"
            case [script, *_] if _INTERPRETER.fullmatch(program) and _SCRIPT.fullmatch(script):
                if (relative or os.path.isabs(script)) and (await self.run("/bin/sh", "-c", 'test -r "$0"', script))[0]:
                    return script
        return ""

    async def lacks_for(self, script: str, *, prepared: bool = False) -> tuple[str, bool]:
        """What a shell script lacks, and whether that is certain: a command that ran before may install it."""
        for words in commands_in(script, self.env):
            if missing := await self.lacks(words, relative=False):
                return missing, not prepared
            prepared |= words[0] not in _HARMLESS
        return "", False


def commands_in(script: str, variables: Mapping[str, str]) -> list[list[str]]:
    """The plain commands that a script begins with, each of which it will run unless one before it fails."""
    # Comments, joined lines and redirections to another descriptor name no program.
    plain = re.sub(r"(?m)(^|[ \t])#.*$|\\\n|\d?>&[\d-]|&(?=>)", "", script)
    lexer = shlex.shlex(plain, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    tokens: list[str] = []
    with contextlib.suppress(ValueError):  # A quote that never closes ends what can be read.
        tokens += lexer
    commands: list[list[str]] = []
    words: list[str] = []
    for token in (*tokens, "\n"):
        ends = token.strip("\n") or token[:1]
        if ends in _SEPARATORS:
            commands, words = commands + [words] * bool(words), []
        elif ends == "||" or token.startswith(("(", "<<", "PATH=")):
            break
        elif words:
            words.append(_expanded(token, variables))
        elif not (_ASSIGNMENT.match(token) or token == "exec"):
            words.append(_expanded(token, variables))
            if token in _OPAQUE or not _PLAIN_WORD.fullmatch(words[0]):
                break
    return commands


def _expanded(word: str, variables: Mapping[str, str]) -> str:
    home = variables.get("HOME")
    return re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: home, word) if home else word
