"""What `covey init` makes of a project's files."""

import json

import pytest

from covey.errors import InvalidArgument
from covey_node.checks import declared
from covey_node.checks.projects import recipes_for
from covey_node.checks.projects.recipes import PROGRAMS, Project, file_for

VENV = "python3 -m venv .venv && "
PIP = VENV + ".venv/bin/pip install "
PACKAGE = '[build-system]\n[project]\nname = "calc"\n'
EXTRAS = PACKAGE + '[project.optional-dependencies]\ndocs = ["sphinx"]\ntest = ["pytest-cov"]\ndev = ["ruff"]\n'
GROUPS = PACKAGE + '[dependency-groups]\ndev = ["ruff"]\ntesting = ["pytest"]\n'
POETRY = '[build-system]\n[tool.poetry.group.qa]\noptional = true\ndependencies = { pytest = "*", mock = "*" }\n'
JUNIT = '--test-reporter=junit --test-reporter-destination="$COVEY_TEST_REPORT"'
JSON = '--outputFile="$COVEY_TEST_REPORT"'


def checks_of(files, programs=PROGRAMS):
    """As the node reads them from the file."""
    return declared.parse(file_for(recipes_for(Project(files, files, programs))))


def package(test, *needs, scripts=None, **more):
    whole = {"scripts": {"test": test} | (scripts or {}), "devDependencies": dict.fromkeys(needs, "*")} | more
    return {"package.json": json.dumps(whole), "test/a.js": ""}


@pytest.mark.parametrize(
    ("files", "setup"),
    [
        ({}, PIP + "pytest"),
        ({"pyproject.toml": "[tool.ruff]"}, PIP + "pytest"),
        (
            {"pyproject.toml": "[project]\ndependencies = [\"a>=1; os_name == 'x'\"]"},
            PIP + "'a>=1; os_name == '\"'\"'x'\"'\"'' pytest",
        ),
        ({"pyproject.toml": EXTRAS}, PIP + "-e '.[test]' pytest"),
        ({"pyproject.toml": GROUPS}, PIP + "'pip>=25.1' && .venv/bin/pip install -e . --group testing pytest"),
        ({"setup.py": "setup(extras_require={'tests': TESTS})"}, PIP + "-e '.[tests]' pytest"),
        ({"setup.py": "", "setup.cfg": "[options.extras_require]\nqa =\n  pytest"}, PIP + "-e '.[qa]' pytest"),
        (
            {"requirements.txt": "six", "requirements-docs.txt": "sphinx", "requirements-dev.txt": "pytest"},
            PIP + "-r requirements.txt -r requirements-dev.txt pytest",
        ),
        ({"pyproject.toml": GROUPS, "uv.lock": ""}, "uv sync --group testing"),
        ({"pyproject.toml": EXTRAS, "uv.lock": ""}, "uv sync --extra test"),
        ({"pyproject.toml": PACKAGE, "uv.lock": ""}, "uv sync && uv pip install pytest"),
        ({"pyproject.toml": POETRY}, "poetry install --with qa"),
    ],
)
def test_a_python_project_is_installed_with_what_its_tests_need(files, setup):
    (check,) = checks_of(files | {"tests/test_a.py": ""})
    assert (check.setup, check.report, check.base_tests) == (setup, "pytest-junit", ("tests",))


def test_pip_stands_in_for_an_installer_that_this_machine_lacks():
    (check,) = checks_of({"pyproject.toml": POETRY, "poetry.lock": "", "test_a.py": ""}, programs=())
    assert (check.setup, check.base_tests) == (PIP + "-e . mock pytest", ("**/test_*.py",))


def test_files_that_only_unittest_would_find_are_run_too():
    (check,) = checks_of({"calc.py": "", "tests.py": ""})
    assert "-o 'python_files=test*.py'" in check.command


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (package("node --test test/"), f"node {JUNIT} --test test/"),
        (package('echo "Error: no test specified" && exit 1'), f"node {JUNIT} --test"),
        (package("cross-env TZ=UTC jest --watch -i", "jest"), f"TZ=UTC node_modules/.bin/jest -i --json {JSON}"),
        (
            package(
                "pnpm lint && npm run unit", "vitest", scripts={"lint": "eslint .", "unit": "vitest --reporter dot"}
            ),
            f"node_modules/.bin/vitest run --reporter=default --reporter=json {JSON}",
        ),
        (
            package("node --test dist", "typescript", scripts={"pretest": "tsc -p ."}),
            f"node_modules/.bin/tsc -p . && node {JUNIT} --test dist",
        ),
        (package("mocha", "mocha"), ("npm test",)),
        (package("jest || true", "jest"), ("npm test",)),
        (package("npm test"), ("npm test",)),
    ],
)
def test_a_node_projects_runner_is_made_to_report_where_it_can(files, command):
    (check,) = checks_of(files)
    assert check.command == command
    assert ("package.json" in check.protected) == (check.report is None)


@pytest.mark.parametrize(
    ("more", "pinned", "programs", "setup"),
    [
        ([], "", PROGRAMS, "npm install --no-package-lock"),
        (["package-lock.json"], "", PROGRAMS, "npm ci"),
        (["pnpm-lock.yaml"], "pnpm@10.0.0", PROGRAMS, "pnpm install --frozen-lockfile"),
        (["pnpm-lock.yaml"], "", (), "corepack pnpm install --frozen-lockfile"),
        (["yarn.lock"], "", PROGRAMS, "yarn install --frozen-lockfile"),
        (["yarn.lock", ".yarnrc.yml"], "yarn@4.1.0", PROGRAMS, "corepack yarn install --immutable"),
    ],
)
def test_a_node_project_is_installed_from_its_lock_file(more, pinned, programs, setup):
    (check,) = checks_of(package("jest", "jest", packageManager=pinned) | dict.fromkeys(more, ""), programs)
    assert check.setup == setup


def test_each_language_at_the_top_gets_a_check():
    files = {"Cargo.toml": "[workspace]", "a/Cargo.toml": "", "a/tests/it.rs": "", "a/src/tests/unit.rs": ""}
    files |= {"go.work": "go 1.22\nuse (\n\t./x\n\t./y\n)\n", "x/a_test.go": "", "x/testdata/in": ""}
    rust, go = checks_of(files | {"scripts/test_release.py": ""})
    assert (rust.command, rust.base_tests) == ("cargo test --no-fail-fast --workspace", ("a/tests",))
    assert (go.command, go.base_tests) == (("go test ./x/... ./y/...",), ("**/*_test.go", "**/testdata"))


@pytest.mark.parametrize("files", [{"README": ""}, {"pyproject.toml": PACKAGE}, {"package.json": "[]"}, {"go.mod": ""}])
def test_a_project_without_tests_gets_none(files):
    assert not checks_of(files)


def test_a_broken_manifest_is_named():
    with pytest.raises(InvalidArgument, match=r"package\.json cannot be read"):
        checks_of({"package.json": "{"})
