"""Rust and Go projects, whose test commands fetch and build what they need."""

import re
import shlex

from covey_node.checks.projects.recipes import Project, Recipe


def rust_recipe(project: Project) -> Recipe | None:
    if "Cargo.toml" not in project.paths:
        return None
    command = "cargo test --no-fail-fast" + " --workspace" * ("workspace" in project.document("Cargo.toml"))
    # Unit tests share their files with the code, so only those in a crate's `tests` can be put back.
    crates = {path.removesuffix("Cargo.toml") for path in project.matching(r"(.*/)?Cargo\.toml")}
    tests = [path for path in project.matching(r"(.*/)?tests/.*\.rs") if path.partition("tests/")[0] in crates]
    folders = sorted({path.partition("tests/")[0] + "tests" for path in tests})
    return Recipe("rust", "Rust, with cargo", command, "libtest", base_tests=folders)


def go_recipe(project: Project) -> Recipe | None:
    if not (project.matching(r"go\.(mod|work)") and project.matching(r".*_test\.go")):
        return None
    modules = re.findall(
        r"^[ \t]*(?:use[ \t]+)?(\.(?:/\S+)?)[ \t]*\r?$", project.texts.get("go.work", ""), re.MULTILINE
    )
    command = shlex.join(["go", "test", *(f"{module.rstrip('/')}/..." for module in modules or ["."])])
    base_tests = ["**/*_test.go", *["**/testdata"] * bool(project.matching(r"(.*/)?testdata/.*"))]
    return Recipe("go", "Go", command, base_tests=base_tests)
