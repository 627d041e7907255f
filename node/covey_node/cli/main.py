"""The entry point, which imports only the command that was asked for."""

import atexit
import gc
import importlib
import io
import os
import sys
from typing import Any

import click

from covey_node.cli.options import shared_options

# The word after `covey`, its module in `commands`, and its line in the help.
COMMANDS: dict[str, tuple[str, str]] = {
    "serve": ("serve", "Run a node."),
    "stop": ("stop", "Stop the node."),
    "status": ("status", "Show what is open, and what needs you."),
    "dashboard": ("dashboard", "Open the dashboard in a browser, signed in."),
    "init": ("init", "Write the checks of this repository, and try them."),
    "task": ("task", "Send tasks, wait for them and read their reports."),
    "plan": ("plan", "Send many tasks at once from a file, and see them through."),
    "land": ("land", "Test finished work as merged, and move a branch to it."),
    "worktree": ("worktree", "List and prune the checkouts that tasks have worked in."),
    "item": ("item", "Keep a checklist whose items have one owner each."),
    "watcher": ("watcher", "See which tasks must still finish, and say that one is done."),
    "schedule": ("schedule", "List the tasks that the node sends by itself."),
    "order": ("order", "Add work orders, run them and fetch their outputs."),
    "worker": ("worker", "Add, list and message workers."),
    "model": ("model", "Name the models that built-in agents use."),
    "user": ("user", "Add and remove the people who use the mesh."),
    "peer": ("peer", "Join nodes into a mesh."),
    "memory": ("memory", "Search and edit what is remembered for you."),
    "mcp": ("mcp", "Give an agent Covey's tools, over standard input and output."),
    "config": ("config", "Read and change the settings."),
    "audit": ("audit", "Show who changed what on this node."),
    "drain": ("drain", "Stop new work on this node, and finish what it holds."),
    "backup": ("backup", "Copy the node, also while it runs."),
    "restore": ("restore", "Bring a node back from a copy."),
    "doctor": ("doctor", "Check the node, its sandbox and its links."),
    "demo": ("demo", "Land a backlog over three nodes, and kill one twice on the way."),
}

_INTERRUPTED = 130
_OBJECTS_BEFORE_COLLECTING = 500_000


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, help_line = COMMANDS[cmd_name]
        command: click.Command = importlib.import_module(f"covey_node.cli.commands.{module}").command
        command.name, command.help = cmd_name, command.help or help_line
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, help_line) for name, (_, help_line) in COMMANDS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for position, word in enumerate(args, 1):
            try:
                word.encode()
            except UnicodeEncodeError:
                raise click.UsageError(f"Argument {position} is not UTF-8 text.", ctx) from None
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(
    "covey",
    cls=_Root,
    # Stand-ins, from which click takes its guess at a misspelt word.
    commands=[click.Command(name) for name in COMMANDS],
    params=shared_options(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="covey", message="covey %(version)s")
def covey() -> None:
    """Covey turns a few machines into one team of AI agents.

    A command finds its node by COVEY_CREDENTIAL if that is set, and otherwise by the home, as its owner.
    """


def main() -> None:
    # gRPC reads these when it is imported.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Its own resolver knows only DNS and /etc/hosts, and so no `laptop.local`.
    os.environ.setdefault("GRPC_DNS_RESOLVER", "native")
    # Nearly all that a command allocates is modules, which the collector would search in vain, above all at exit.
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    covey(prog_name="covey")
