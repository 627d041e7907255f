"""Turns the options of `covey worker add` into the worker's table in covey.toml."""

import os
import shlex
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import Any

import click


def command_words(words: Sequence[str], shell_words: str | None) -> Sequence[str]:
    if shell_words is None:
        return words
    if words:
        raise click.UsageError("Give the command either with --command or after --, not both.")
    try:
        return shlex.split(shell_words)
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="'--command'") from None


def worker_entry(words: Sequence[str], options: dict[str, Any]) -> dict[str, Any]:
    """The node runs elsewhere, so no path is left relative."""
    entry = {key: value for key, value in options.items() if value not in (None, "", (), {})}
    chooses_built_in = "model" in entry and entry.get("runner") != "acp"
    if chooses_built_in and (words or "function" in entry or entry.setdefault("runner", "model") != "model"):
        raise click.UsageError(
            "--model is for agents, so it takes no --function, and a command only with --runner acp."
        )
    if "url" in entry and (words or "function" in entry or entry.setdefault("runner", "a2a") != "a2a"):
        raise click.UsageError("--url is for a remote agent, so it takes no command, --function, --model or --preset.")
    if "url" not in entry and entry.keys() & {"token_env", "token_file"}:
        raise click.UsageError("A token is for a remote agent: add --url.")
    if "token_file" in entry:
        entry["token_file"] = _absolute(entry["token_file"])
    if "prompt_file" in entry:
        entry["prompt_file"] = _absolute(entry["prompt_file"])
        if not os.path.isfile(entry["prompt_file"]):
            raise click.BadParameter(f"{entry['prompt_file']} is not a file.", param_hint="'--prompt-file'")
    if words and "function" in entry:
        raise click.UsageError("Give a command or --function, not both.")
    if not words and "function" not in entry and "runner" not in entry:
        raise click.UsageError("Say what it runs: a command after --, or --command, --function, --model or --preset.")
    entry = {"runner": "python" if "function" in entry else "command"} | entry
    if "workspace" in entry:
        entry["workspace"] = _absolute(entry["workspace"])
    for key in entry.keys() & {"writable", "readable"}:
        entry[key] = [_absolute(path) for path in entry[key]]
    if words:
        program = _anchored(words[0], entry.get("workspace")) if "/" in words[0] else words[0]
        entry["command"] = [program, *(_anchored(word, entry.get("workspace")) for word in words[1:])]
    package = entry.get("function", "").partition(":")[0].partition(".")[0]
    if package and PathFinder.find_spec(package, [os.getcwd()]):
        entry["path"] = os.getcwd()
    return entry


def _absolute(path: str) -> str:
    if not path:
        raise click.UsageError("A path is empty.")
    return os.path.abspath(os.path.expanduser(path))


def _anchored(word: str, workspace: str | None) -> str:
    """Makes a word absolute if it names a file here, and nothing where the command will run."""
    here = os.path.expanduser(word) if word.startswith("~/") else word
    # A bare `test` is more likely a subcommand than the file of that name.
    is_path = ("." in word or "/" in word) and os.path.isfile(here)
    if not is_path or (workspace and os.path.exists(os.path.join(workspace, word))):
        return word
    return os.path.abspath(here)
