"""What is known of a project, what is found out about it, and how that reads as `.covey.toml`."""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from covey.errors import InvalidArgument

REPORT = '"$COVEY_TEST_REPORT"'
# The files whose text is needed.
READ = re.compile(
    r"pyproject\.toml|setup\.(cfg|py)|tox\.ini|package\.json|Cargo\.toml|go\.(mod|work)"
    r"|((tests?|requirements)/)?[\w.-]*requirements[\w.-]*\.txt|requirements/[\w.-]+\.txt"
)
# Those that a recipe uses only where they are installed.
PROGRAMS = ("uv", "poetry", "pnpm", "yarn")

_TEST_FOLDERS = {"test", "tests", "testing", "__tests__", "spec"}
_NOT_ITS_OWN = {"node_modules", "vendor", "third_party", "site-packages"}
_MOST_NAMED_FOLDERS = 6
_HEADING = """\
# The checks that judge each worktree task of this repository. They are read from the
# commit that a task is sent from, and work that changes this file is rejected.
"""
_COMMENTS = {
    "setup": "Prepares a fresh copy of the work, and the worker's checkout.",
    "base_tests": "Put back as they were before the run: a worker can add tests, and cannot weaken these.",
    "protected": "Work that changes these is rejected.",
}


@dataclass(frozen=True, slots=True)
class Project:
    paths: Collection[str]
    texts: Mapping[str, str]
    programs: Collection[str] = PROGRAMS

    def matching(self, pattern: str) -> list[str]:
        fits = re.compile(pattern).fullmatch
        return sorted(path for path in self.paths if fits(path) and _NOT_ITS_OWN.isdisjoint(path.split("/")))

    def document(self, path: str) -> dict[str, Any]:
        """A TOML or JSON file, which is empty if it is not there."""
        if path not in self.texts:
            return {}
        parse: Callable[[str], Any] = json.loads if path.endswith(".json") else tomllib.loads
        try:
            return table(parse(self.texts[path]))
        except (ValueError, RecursionError) as error:
            raise InvalidArgument(f"{path} cannot be read: {error}", "Mend it, and commit that.") from None


@dataclass(frozen=True, slots=True)
class Recipe:
    name: str
    # In words, such as "Python, with uv and pytest".
    found: str
    command: str
    # With none, the exit status decides.
    report: str = ""
    setup: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    base_tests: Sequence[str] = ()
    protected: Sequence[str] = ()


def table(document: object, *keys: str) -> dict[str, Any]:
    """Empty where the file has none, or has something else in its place."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def places_of(tests: Iterable[str], pattern_for: Callable[[str], str]) -> list[str]:
    """Folders that hold only tests and their data, and patterns for the tests that lie beside the code."""
    folders, patterns = set[PurePosixPath](), set[str]()
    for path in map(PurePosixPath, tests):
        if folder := next((above for above in reversed(path.parents) if above.name in _TEST_FOLDERS), None):
            folders.add(folder)
        else:
            patterns.add(f"**/{pattern_for(path.name)}")
    if len(folders) > _MOST_NAMED_FOLDERS:
        return sorted({f"**/{folder.name}" for folder in folders} | patterns)
    return sorted({*map(str, folders), *patterns})


def file_for(recipes: Iterable[Recipe]) -> str:
    lines = [_HEADING]
    for recipe in recipes:
        lines += [f"# {recipe.found}.", "[[checks]]"]
        keys: dict[str, str | Sequence[str] | Mapping[str, str]] = {
            "name": recipe.name,
            "setup": recipe.setup,
            "env": recipe.env,
            "command": recipe.command if recipe.report else [recipe.command],
            "report": recipe.report,
            "base_tests": recipe.base_tests,
            "protected": recipe.protected,
        }
        for key, value in keys.items():
            if value:
                lines += [f"# {_COMMENTS[key]}"] if key in _COMMENTS else []
                lines.append(f"{key} = {_toml(value)}")
        lines.append("")
    return "\n".join(lines)


def _toml(value: str | Sequence[str] | Mapping[str, str]) -> str:
    if isinstance(value, str):
        is_literal = '"' in value and "'" not in value and value.isprintable()
        return f"'{value}'" if is_literal else json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{name} = {_toml(each)}" for name, each in value.items()) + " }"
    return f"[{', '.join(map(_toml, value))}]"
