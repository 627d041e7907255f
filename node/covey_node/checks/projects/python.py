"""Python projects. pytest runs unittest's tests too, and unlike that it says which ones ran."""

import configparser
import contextlib
import re
import shlex
from collections.abc import Mapping
from typing import Any

from covey_node.checks.projects.recipes import REPORT, Project, Recipe, places_of, table

_FOR_TESTS = ("test", "tests", "testing")
_FOR_DEVELOPERS = ("dev", "develop", "development")
_PYTEST = re.compile(r"(?<![\w.-])pytest(?![\w.])")
_OTHER_LANGUAGES = ("package.json", "Cargo.toml", "go.mod")


def recipe(project: Project) -> Recipe | None:
    usual = project.matching(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
    tests = usual or project.matching(r"(.*/)?test[^/]*\.py")
    is_declared = project.matching(r"pyproject\.toml|setup\.(py|cfg)|pytest\.ini|requirements[^/]*\.txt")
    if not tests or (not is_declared and any(name in project.paths for name in _OTHER_LANGUAGES)):
        return None
    pyproject, env = project.document("pyproject.toml"), {}
    if "uv" in project.programs and "uv.lock" in project.paths:
        installer, setup = "uv", _with_uv(pyproject)
    elif "poetry" in project.programs and ("poetry.lock" in project.paths or table(pyproject, "tool", "poetry")):
        installer, setup, env = "Poetry", _with_poetry(pyproject), {"POETRY_VIRTUALENVS_IN_PROJECT": "true"}
    else:
        installer, setup = "pip", _with_pip(project, pyproject)
    base_tests = places_of(tests, _pattern_for) + ["conftest.py"] * ("conftest.py" in project.paths)
    if "manage.py" in project.paths and not any("pytest-django" in text for text in project.texts.values()):
        command = ".venv/bin/python manage.py test"
        return Recipe("python", f"Python, with {installer} and Django", command, "", setup, env, base_tests)
    names = "" if usual else " -o 'python_files=test*.py'"
    command = f".venv/bin/python -m pytest{names} --junitxml {REPORT}"
    found, protected = f"Python, with {installer} and pytest", project.matching(r"\.?pytest\.(ini|toml)")
    return Recipe("python", found, command, "pytest-junit", setup, env, base_tests, protected)


def _pattern_for(name: str) -> str:
    return "test_*.py" if name.startswith("test_") else "*_test.py" if name.endswith("_test.py") else name


def _for_tests(lists: Mapping[str, object]) -> str | None:
    """Of extras, groups or requirements files: the one that the tests need."""
    with_pytest = [name for name, needs in lists.items() if _PYTEST.search(str(needs))]
    named = [name for name in lists if name in _FOR_TESTS]
    usual = [name for name in lists if name in _FOR_DEVELOPERS]
    best = [name for name in (*named, *usual) if name in with_pytest]
    return next(iter([*best, *named, *with_pytest, *usual]), None)


def _chosen(groups: Mapping[str, object], extras: Mapping[str, object]) -> tuple[str | None, str | None]:
    """A group and an extra. An extra for developers is left out where a group has what the tests need."""
    group, extra = _for_tests(groups), _for_tests(extras)
    return group, None if group in _FOR_TESTS and extra not in _FOR_TESTS else extra


def _lacks_pytest(*needs: object) -> bool:
    return not _PYTEST.search(str(needs))


def _with_uv(pyproject: dict[str, Any]) -> str:
    groups, extras = table(pyproject, "dependency-groups"), table(pyproject, "project", "optional-dependencies")
    group, extra = _chosen(groups, extras)
    words = ["uv", "sync"]
    words += ["--group", group] if group and group != "dev" else []
    words += ["--extra", extra] if extra else []
    words += ["--all-packages"] * bool(table(pyproject, "tool", "uv", "workspace"))
    installed = (groups.get(group or ""), groups.get("dev"), extras.get(extra or ""), table(pyproject, "tool", "uv"))
    lacks = _lacks_pytest(*installed, table(pyproject, "project").get("dependencies"))
    return shlex.join(words) + " && uv pip install pytest" * lacks


def _poetry_groups(pyproject: dict[str, Any]) -> dict[str, Any]:
    poetry = table(pyproject, "tool", "poetry")
    groups = {name: table(group, "dependencies") for name, group in table(poetry, "group").items()}
    return groups | ({"dev": old} if (old := table(poetry, "dev-dependencies")) else {})


def _with_poetry(pyproject: dict[str, Any]) -> str:
    poetry, groups = (
        table(pyproject, "tool", "poetry"),
        table(pyproject, "dependency-groups") | _poetry_groups(pyproject),
    )
    extras = table(poetry, "extras") | table(pyproject, "project", "optional-dependencies")
    group, extra = _chosen(groups, extras)
    words = ["poetry", "install"]
    words += ["--with", group] if group and table(poetry, "group", group).get("optional") else []
    words += ["--extras", extra] if extra else []
    lacks = _lacks_pytest(groups, extras.get(extra or ""))
    return shlex.join(words) + " && .venv/bin/python -m pip install pytest" * lacks


def _with_pip(project: Project, pyproject: dict[str, Any]) -> str:
    groups, poetry = table(pyproject, "dependency-groups"), table(pyproject, "tool", "poetry")
    extras = _setuptools_extras(project) | table(pyproject, "project", "optional-dependencies")
    group, extra = _chosen(groups, extras)
    words = []
    is_package = "setup.py" in project.paths or "build-system" in pyproject or "project" in pyproject
    if "build-system" not in pyproject and "setup.py" not in project.paths and not project.matching(r"src/.*\.py"):
        # An application, which setuptools would refuse if it has several modules at the top.
        listed = (table(pyproject, "project").get("dependencies"), extras.get(extra or ""))
        words += [str(need) for needs in listed if isinstance(needs, list) for need in needs]
    elif poetry.get("package-mode") is False:
        words += [name for name in table(poetry, "dependencies") if name != "python"]
    elif is_package:
        words += ["-e", f".[{extra}]" if extra else "."]
    for file in _requirements_files(project):
        words += ["-r", file]
    of_poetry = _poetry_groups(pyproject)
    words += [name for name in of_poetry.get(_for_tests(of_poetry) or "", ()) if name != "pytest"]
    words += ["--group", group] if group else []
    newer_pip = [".venv/bin/pip install 'pip>=25.1'"] * bool(group)
    return " && ".join(
        ["python3 -m venv .venv", *newer_pip, shlex.join([".venv/bin/pip", "install", *words, "pytest"])]
    )


def _setuptools_extras(project: Project) -> dict[str, object]:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    with contextlib.suppress(configparser.Error):
        settings.read_string(project.texts.get("setup.cfg", ""))
    extras: dict[str, object] = dict(settings["options.extras_require"]) if "options.extras_require" in settings else {}
    code = project.texts.get("setup.py", "").partition("extras_require")[2]
    return extras | dict(re.findall(r"""["'](tests?|testing|dev)["']\s*:\s*(\[[^\]]{0,2000}\]|\w+)""", code))


def _requirements_files(project: Project) -> list[str]:
    """The main one, and the one for tests."""
    files = {}
    for path in project.matching(r".*requirements.*\.txt"):
        if path in project.texts:
            purpose = "-".join(word for word in re.split(r"[/_.-]", path)[:-1] if word != "requirements")
            files[purpose] = path
    for_tests = _for_tests({purpose: project.texts[path] for purpose, path in files.items()})
    main = next((purpose for purpose in ("", "base") if purpose in files), None)
    return [files[purpose] for purpose in dict.fromkeys((main, for_tests)) if purpose is not None]
