"""`covey init`: writes a repository's checks, and tries them on its HEAD."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from covey.client import Client
from covey.errors import InvalidArgument, NotFound
from covey.git import Repository
from covey.v1.check_pb2 import Judgement, JudgementList, TryChecksRequest
from covey_node.checks import declared, projects
from covey_node.checks.decisions import Status
from covey_node.checks.declared import FILE
from covey_node.checks.projects.reading import project_at
from covey_node.checks.projects.recipes import Project, Recipe, file_for
from covey_node.cli.kit import Command, connected, fail, home_path
from covey_node.cli.printing import advise, answer
from covey_node.cli.settings_access import node_is_down
from covey_node.cli.text import Line, bold, dim, paragraph, some, word
from covey_node.cli.views.coding import check_lines

_BY_HAND = f'Write {FILE} yourself, and run this again:\n[[checks]]\nname = "unit"\ncommand = ["make test"]'
_ANEW = "Mend it, or have it written anew with --replace."
_MOST_QUOTED_LINES = 20


@click.command(cls=Command)
@click.option("--replace", is_flag=True, help=f"Write {FILE} anew if there is one.")
@connected
async def command(client: Client, replace: bool) -> None:
    """Write how this repository runs its tests to .covey.toml, and try that on HEAD. Exit 1 if it fails.

    A file that is there is only tried.
    """
    repository, commit = await _head()
    file, recipes = repository.path / FILE, list[Recipe]()
    if os.path.lexists(file) and not replace:
        advise(f"Kept the {FILE} that is there; --replace writes it anew.")
    else:
        recipes = _recipes(await project_at(repository, commit))
        _write(file, file_for(recipes))
        advise(*(f"Found {recipe.found}." for recipe in recipes), f"Wrote {FILE}.")
    text = _read(file)
    left_out = ", without your uncommitted changes" * await _has_other_changes(repository)
    advise(dim(f"Running it on a copy of {commit[:12]}{left_out}."))
    tried = await _try(client, repository, text)
    ok = all(each.decision.status == Status.ACCEPTED for each in tried)
    is_committed = not await repository.run("status", "--porcelain", "--ignored", "--", FILE)
    record = {"ok": ok, "file": str(file), "found": [recipe.found for recipe in recipes], "checks": tried}
    answer(record, lambda: [*(line for each in tried for line in _view(each)), *_next_step(tried, is_committed)])
    if not ok:
        fail()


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


def _read(file: Path) -> str:
    if file.is_symlink() or not file.is_file():
        raise InvalidArgument(f"{FILE} must be a plain file", _ANEW)
    try:
        with file.open("rb") as opened:
            text = declared.text_of(opened.read(declared.MAX_BYTES + 1))
    except InvalidArgument as error:
        raise InvalidArgument(error.message, _ANEW) from None
    if not text:
        raise InvalidArgument(f"{FILE} declares no check", _ANEW)
    return text


async def _has_other_changes(repository: Repository) -> bool:
    return bool(await repository.run("status", "--porcelain", "--", f":!{FILE}"))


async def _try(client: Client, repository: Repository, text: str) -> list[Judgement]:
    async with contextlib.AsyncExitStack() as stack:
        if node_is_down():
            from covey_node.app.passing import passing_node

            stack.enter_context(_unwound_by_signals())
            home = await stack.enter_async_context(passing_node(home_path()))
            client = await stack.enter_async_context(Client(home=home))
        request = TryChecksRequest(base=await client.worktrees.offer(repository.path), checks=text)
        return list((await client.call("TryChecks", request, JudgementList)).judgements)


@contextlib.contextmanager
def _unwound_by_signals() -> Iterator[None]:
    """As by Ctrl-C. Only the first one counts, so that no other cuts the clearing short."""
    task, signals = asyncio.current_task(), list[int]()

    def stop(number: int) -> None:
        if task and not signals:
            task.cancel()
        signals.append(number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        yield
    finally:
        if signals:
            raise click.exceptions.Exit(128 + signals[0])


def _view(tried: Judgement) -> list[Line]:
    decision = tried.decision
    lines: list[Line] = [[bold(decision.profile), "  ", word(decision.status)]]
    lines += check_lines(decision.checks)
    for text in (decision.reason, *decision.notices):
        lines += paragraph(text)
    return lines + [dim(f"> {line}") for line in tried.excerpt.splitlines()[-_MOST_QUOTED_LINES:]]


def _next_step(tried: Sequence[Judgement], is_committed: bool) -> list[Line]:
    codes = {each.decision.reason_code for each in tried if each.decision.status != Status.ACCEPTED}
    if codes - {"tests_failed"}:
        return [f"Next: mend the cause, or edit {FILE}, and run `covey init` again."]
    if codes:
        return [f"Next: commit {FILE}. These tests fail on HEAD, so work is rejected unless it mends them."]
    commit = "" if is_committed else f"commit {FILE}, and "
    return [f"Next: {commit}send work with `covey task send WORKER PROMPT --worktree`."]
