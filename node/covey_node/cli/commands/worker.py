"""`covey worker`: the workers of the mesh, and those of this node."""

import shlex
from typing import Any

import click

from covey.client import Client
from covey.errors import UnknownWorker
from covey.plain import as_data
from covey.v1.node_pb2 import Worker
from covey_node.cli.inputs import POSITIVE, pairs, span, text_or_stdin
from covey_node.cli.kit import Group, connected, home_path
from covey_node.cli.printing import answer
from covey_node.cli.settings_access import named_tables, node_is_down, put_table, remove_table
from covey_node.cli.text import Cell, Line, Styled, bold, count, dim, fields, notice_lines, some
from covey_node.cli.views.worker import gives_the_node_away, login_words, sandbox_words, users_words, worker_table
from covey_node.cli.waiting import acknowledge
from covey_node.cli.worker_entry import command_words, worker_entry
from covey_node.workers.presets import PRESETS

command = Group()


# An option that `add` does not name as a parameter is stored under its own name, if it was given.
@command.command()
@click.argument("name")
@click.argument("words", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--command", "shell_words", metavar="WORDS", help="The command in one string, quoted as for sh.")
@click.option("--function", metavar="MODULE:NAME", help="An async Python function, in place of a command.")
@click.option("--preset", type=click.Choice(list(PRESETS)), help="A known agent, with this account's login.")
@click.option(
    "--permissions", type=click.Choice(["allow", "deny", "ask"]), help="How an agent's requests go. [default: ask]"
)
@click.option("--runner", metavar="NAME", help="[default: python with --function, a2a with --url, else command]")
@click.option("--url", metavar="URL", help="A remote A2A agent, in place of a command.")
@click.option("--token-env", metavar="NAME", help="The node's variable that holds that agent's token.")
@click.option("--token-file", metavar="FILE", help="A file that holds that agent's token.")
@click.option("--role", metavar="WORD", help="Tasks may be sent to the role.")
@click.option("--model", metavar="NAME", help="Run the built-in agent on this named model, or a preset on its own.")
@click.option("--prompt-file", metavar="FILE", help="An agent's instructions, in place of its role's.")
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="Give an agent only the tools so named.")
@click.option("--orchestrator", is_flag=True, default=None, help="Give an agent only the tools for delegating.")
@click.option("--label", "labels", multiple=True, callback=pairs, metavar="KEY=VALUE", help="Tasks may ask for it.")
@click.option("--workspace", metavar="DIR", help="Where it works. [default: a folder for each user]")
@click.option("--finite", is_flag=True, help="A fresh session for each task, and many tasks at once.")
@click.option("--concurrency", type=POSITIVE, metavar="N", help="How many at once, with --finite.")
@click.option("--timeout", "timeout_s", type=span, metavar="SPAN", help="A turn's limit: 90, 5m or 2h.")
@click.option("--empty-ok", is_flag=True, default=None, help="Exit 0 with no output counts as completed.")
@click.option("--sandbox", type=click.Choice(["auto", "strict", "off"]), help="[default: auto]")
@click.option("--user", "users", multiple=True, metavar="NAME", help="Who may use it; '*' is anyone.")
@click.option("--writable", multiple=True, metavar="PATH", help="Something more that it may write.")
@click.option("--readable", multiple=True, metavar="PATH", help="Something more that it may read.")
@click.option("--network", type=click.Choice(["public", "listed", "none", "host"]), help="[default: public]")
@click.option("--reach", multiple=True, metavar="HOST[:PORT]", help="Something more that it may connect to.")
@click.option("--env", multiple=True, callback=pairs, metavar="KEY=VALUE", help="A variable to set for it.")
@click.option("--pass-env", multiple=True, metavar="NAME", help="A variable of the node's to hand on.")
@click.option("--replace", is_flag=True, help="Replace all settings of a worker that has this name.")
@connected
async def add(
    client: Client,
    /,
    name: str,
    words: tuple[str, ...],
    shell_words: str | None,
    preset: str | None,
    finite: bool,
    replace: bool,
    **options: Any,
) -> None:
    """Add a worker to this node.

    A command gets the prompt as its standard input, and its standard output is the report.
    """
    if preset and (options["function"] or options["runner"] not in (None, "acp")):
        raise click.UsageError("A preset is run by the acp runner, so it takes no --function or --runner.")
    if preset:
        options["runner"] = "acp"
    if options["permissions"] and options["runner"] != "acp":
        raise click.UsageError("--permissions is for agents: add --preset, or --runner acp.")
    entry = worker_entry(command_words(words, shell_words), options | {"persistent": False if finite else None})
    if preset:
        entry = PRESETS[preset].applied_to(entry)
    reply, existed = await put_table(client, "worker", name, entry, replace=replace)
    if preset:
        reply.notices.extend(PRESETS[preset].notices(entry["command"][0]))
    worker = _foreseen(name, reply.json) if node_is_down() else await _record(client, name)
    reply.notices.extend(filter(None, [login_words(worker)]))

    def view() -> list[Line]:
        facts: dict[str, Cell] = {
            "runs": shlex.join(entry.get("command", ())) or entry.get("function") or entry.get("url", ""),
            "model": entry.get("model", "the node's first") if worker.runner == "model" else entry.get("model", ""),
            "workspace": entry.get("workspace", ""),
            "sandbox": Styled(sandbox_words(worker), "" if worker.sandbox in ("bubblewrap", "landlock") else "yellow"),
            "users": users_words(worker),
            "permissions": entry.get("permissions", "ask") if worker.runner == "acp" else "",
        }
        warning = ["With no sandbox, each of these users can read the node's keys and act as its owner."]
        return [
            ["Replaced " if existed else "Added ", bold(worker.handle), "."],
            *fields(facts),
            *notice_lines([*(warning if gives_the_node_away(worker) else []), *reply.notices]),
            *([dim("It takes work once you start `covey serve`.")] if node_is_down() else []),
        ]

    answer(as_data(worker) | {"notices": reply.notices}, view)


def _foreseen(name: str, settings_json: str) -> Worker:
    """The record that the node will give this worker once it runs."""
    from covey_node.config import Settings
    from covey_node.home import Home
    from covey_node.membership.identity import host_name
    from covey_node.workers.catalog import Catalog
    from covey_node.workers.folders import Folders

    settings = Settings.model_validate_json(settings_json)
    node, folders = settings.node.name or host_name(), Folders(Home(home_path()))
    worker = Catalog(node, lambda: settings.node, lambda: settings.workers, folders).get(name)
    assert worker is not None
    worker.state = "unreachable"
    return worker


async def _record(client: Client, name: str) -> Worker:
    node = (await client.status()).node
    for worker in await client.workers():
        if (worker.name, worker.node) == (name, node):
            return worker
    raise UnknownWorker(f"{name} was removed again at once")


@command.command("list")
@connected
async def list_workers(client: Client) -> None:
    """List every worker of the mesh."""
    workers = await client.workers()
    answer(workers, lambda: worker_table(workers), empty="No workers. Add one with `covey worker add`.")


@command.command()
@click.argument("worker", metavar="WORKER[@NODE]")
@click.argument("text", metavar="TEXT|-")
@click.option("--id", "task_id", default="", metavar="ID", help="Your own id, which makes repeats safe.")
@click.option("--wait", is_flag=True, help="Wait until the worker has answered.")
@connected
async def message(client: Client, worker: str, text: str, task_id: str, wait: bool) -> None:
    """Wake a worker with a message, which needs no answer."""
    await acknowledge(client, await client.message(worker, text_or_stdin(text), task_id=task_id), wait=wait)


@command.command()
@click.argument("name")
@click.option("--user", default="", metavar="NAME", help="Only this user's. [default: everyone's]")
@connected
async def evict(client: Client, name: str, user: str) -> None:
    """Stop what runs on a worker of this node, and the checks of its work.

    Each task ends `interrupted`, says who did it, and can be retried. The queue goes on unless the worker is paused.
    """
    done = await client.evict_worker(name, user=user)
    stopped = " and ".join(
        count(number, noun) for noun, number in (("turn", done.turns), ("check", done.checks)) if number
    )
    evicted = f"Evicted {stopped} of {some(done.users)} from {done.worker}."
    answer(done, lambda: [evicted if stopped else f"Nothing{f' of {user}' if user else ''} runs on {done.worker}."])


@command.command()
@click.argument("name")
@connected
async def pause(client: Client, name: str) -> None:
    """Let a worker of this node start no more turns. Its queue waits."""
    worker = await client.pause_worker(name)
    still = f" It finishes {count(worker.running, 'turn')}, unless you `covey worker evict {worker.name}`."
    answer(worker, lambda: [["Paused ", bold(worker.handle), ".", still if worker.running else ""]])


@command.command()
@click.argument("name")
@connected
async def resume(client: Client, name: str) -> None:
    """End a worker's pause, also one for a usage limit or a lost login."""
    worker = await client.resume_worker(name)
    answer(worker, lambda: [["Resumed ", bold(worker.handle), "."]])


@command.command()
@click.argument("name")
@connected
async def remove(client: Client, name: str) -> None:
    """Remove a worker from this node."""
    if name not in await named_tables(client, "worker"):
        raise UnknownWorker(f"this node has no worker named {name}", "Give its name alone, on its own node.")
    await remove_table(client, "worker", name)
