"""Node projects. Where the `test` script ends in a runner that can report, that is called itself."""

import re
from collections.abc import Iterator, Mapping

from covey_node.checks.projects.recipes import REPORT, Project, Recipe, places_of, table

_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm", "npm-shrinkwrap.json": "npm"}
_CODE = r"\.[cm]?[jt]sx?"
_TESTS = rf"(.*/)?((tests?|__tests__|spec)/.*|[^/]*[._-](test|spec)|test(-[^/]*)?){_CODE}"
_CALL = re.compile(r"(?:npm run(?:-script)?|npm|pnpm(?: run)?|yarn(?: run)?) ([\w:.-]+)")
_STEP = re.compile(r"(?:cross-env )?(?P<variables>(?:\w+=\S+ )*)(?:npx |pnpm exec )?(?P<program>[\w.-]+)(?P<rest> .*)?")
_LINTERS = {"eslint", "prettier", "biome", "oxlint", "standard", "xo", "stylelint"}
# They would wait for changes, or take the report's place.
_DROPPED = re.compile(
    r" --(?:watch(?:All)?|json|run|(?:test-)?reporter(?:-destination)?[= ]\S+|outputFile\S*[= ]\S+)(?= |$)"
)
_MOST_STEPS = 20


def recipe(project: Project) -> Recipe | None:
    if "package.json" not in project.paths:
        return None
    package, tests = project.document("package.json"), project.matching(_TESTS)
    scripts = {name: text for name, text in table(package, "scripts").items() if isinstance(text, str)}
    needs = table(package, "dependencies") | table(package, "devDependencies")
    if "no test specified" in scripts.get("test", "no test specified"):
        if not tests:
            return None
        scripts["test"] = next((runner for runner in ("vitest", "jest") if runner in needs), "node --test")
    pinned = str(package.get("packageManager", "")).partition("@")[0]
    locked = next((manager for lock, manager in _LOCKS.items() if lock in project.paths), None)
    name = pinned if pinned in _LOCKS.values() else locked or "npm"
    is_there = name == "npm" or (name in project.programs and (name, pinned) != ("yarn", "yarn"))
    manager = name if is_there else f"corepack {name}"
    is_new_yarn = name == "yarn" and ".yarnrc.yml" in project.paths
    setup = ""
    if needs or "workspaces" in package or "pnpm-workspace.yaml" in project.paths:
        frozen = "ci" if name == "npm" else "install --immutable" if is_new_yarn else "install --frozen-lockfile"
        setup = f"{manager} {frozen if locked == name else 'install' + ' --no-package-lock' * (name == 'npm')}"
    base_tests = places_of(tests, _pattern_for)
    protected = project.matching(rf"(vitest\.(config|workspace)|jest\.config)({_CODE}|\.json)|\.mocharc\.\w+")
    steps = [step for step, _ in zip(_steps("test", scripts), range(_MOST_STEPS), strict=False)]
    if direct := _direct(steps, needs, f"{manager} run " if is_new_yarn else "node_modules/.bin/"):
        runner, command, report = direct
        return Recipe("node", f"Node, with {name} and {runner}", command, report, setup, {}, base_tests, protected)
    # Only the exit status is known, so nothing else would notice a script that no longer runs the tests.
    protected.append("package.json")
    return Recipe("node", f"Node, with {name}'s test script", f"{manager} test", "", setup, {}, base_tests, protected)


def _pattern_for(name: str) -> str:
    marked = re.search(r"[._-](test|spec)\.(?=\w+$)", name)
    return f"*{marked[0]}*" if marked else name


def _steps(script: str, scripts: Mapping[str, str], callers: tuple[str, ...] = ()) -> Iterator[str]:
    """With the scripts that it calls spelt out."""
    for name in (f"pre{script}", script):
        for step in filter(None, map(str.strip, scripts.get(name, "").split("&&"))):
            called = _CALL.fullmatch(step)
            if called and called[1] in scripts and called[1] not in callers and len(callers) < _MOST_STEPS:
                yield from _steps(called[1], scripts, (*callers, script))
            else:
                yield step


def _direct(steps: list[str], needs: Mapping[str, object], installed: str) -> tuple[str, str, str] | None:
    """The runner, the command and its kind of report. Linters are left out, and steps that build are kept."""
    parsed = [found for step in steps if not re.search(r"[;|&`\n]|\$", step) and (found := _STEP.fullmatch(step))]
    if len(parsed) < len(steps) or not (parsed := [step for step in parsed if step["program"] not in _LINTERS]):
        return None
    *before, last = parsed
    runner, rest = last["program"], _DROPPED.sub("", last["rest"] or "")
    if runner == "vitest":
        rest = re.sub(r"^ (run|watch|dev)(?= |$)", "", rest)
        line, report = (
            f"{installed}vitest run{rest} --reporter=default --reporter=json --outputFile={REPORT}",
            "vitest-json",
        )
    elif runner == "jest":
        line, report = f"{installed}jest{rest} --json --outputFile={REPORT}", "vitest-json"
    elif runner == "node" and "--test" in rest.split():
        line = f"node --test-reporter=junit --test-reporter-destination={REPORT}{rest}"
        runner, report = "node:test", "pytest-junit"
    else:
        return None
    lines = []
    for step in before:
        program = step["program"]
        is_installed = program in needs or (program == "tsc" and "typescript" in needs)
        if not (is_installed or program == "node"):
            return None
        lines.append(f"{step['variables']}{installed * is_installed}{program}{step['rest'] or ''}")
    return runner, " && ".join([*lines, last["variables"] + line]), report
