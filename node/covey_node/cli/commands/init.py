"""`covey init`: writes a repository's checks."""

import os
from pathlib import Path

import click

from covey.client import Client
from covey.errors import AlreadyExists, InvalidArgument, NotFound
from covey.git import Repository
from covey_node.checks import projects
from covey_node.checks.declared import FILE
from covey_node.checks.projects.reading import project_at
from covey_node.checks.projects.recipes import Project, Recipe, file_for
from covey_node.cli.kit import Command, connected
from covey_node.cli.printing import answer
from covey_node.cli.text import some

_BY_HAND = f'Write {FILE} yourself:\n\n[[checks]]\nname = "unit"\ncommand = ["make test"]'


@click.command(cls=Command)
@click.option("--replace", is_flag=True, help=f"Write {FILE} anew if there is one.")
@connected
async def command(client: Client, replace: bool) -> None:
    """Find how this repository runs its tests, and write that to .covey.toml."""
    repository, commit = await _head()
    file = repository.path / FILE
    if os.path.lexists(file) and not replace:
        raise AlreadyExists(f"there is a {FILE} already", "Add --replace to write it anew.")
    recipes = _recipes(await project_at(repository, commit))
    _write(file, file_for(recipes))
    found = [recipe.found for recipe in recipes]
    answer({"file": str(file), "found": found}, lambda: [*(f"Found {each}." for each in found), f"Wrote {FILE}."])


async def _head() -> tuple[Repository, str]:
    if not (top := await Repository(Path.cwd()).ask("rev-parse", "--show-toplevel")):
        raise InvalidArgument(f"{Path.cwd()} is in no checkout of a git repository", "Run it in one.")
    if not (commit := await (repository := Repository(Path(top))).commit_of("HEAD")):
        raise InvalidArgument("the repository has no commit yet", "Commit the project first.")
    return repository, commit


def _recipes(project: Project) -> list[Recipe]:
    if recipes := projects.recipes_for(project):
        return recipes
    below = project.matching(r".+/(pyproject\.toml|setup\.py|package\.json|Cargo\.toml|go\.mod)")
    others = f". Folders below have {some(below, 4)}" if below else ""
    raise NotFound(f"HEAD has no Python, Node, Rust or Go project with tests at its top{others}", _BY_HAND)


def _write(file: Path, text: str) -> None:
    """Whole or not at all, and never through a link."""
    draft = file.with_name(f"{FILE}.{os.getpid()}")
    try:
        with draft.open("x", encoding="utf-8", errors="replace") as out:
            out.write(text)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
