"""`covey task`: sending tasks, and all that can be done with one afterwards."""

import importlib

import click

from covey_node.cli.kit import Group

# Each module is imported only when one of its commands is asked for.
_COMMANDS = {
    "sending": ("send", "follow-up", "wait", "waiting"),
    "looking": ("list", "show", "tree", "inbox"),
    "reading": ("output",),
    "steering": ("cancel", "retry", "waive", "approve", "deny"),
    "coding": ("diff", "fetch", "checks", "recheck"),
}
_MODULE_OF = {name: module for module, names in _COMMANDS.items() for name in names}

task_ids_argument = click.argument("task_ids", metavar="ID...", nargs=-1, required=True)
wait_option = click.option("--wait", is_flag=True, help="Wait for the ending. Exit 1 unless it is completed.")


class _Lazy(Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_OF:
            return None
        group: Group = importlib.import_module(f"{__name__}.{_MODULE_OF[cmd_name]}").command
        return group.commands[cmd_name]


# Stand-ins, from which click takes the order of the help and its guess at a misspelt word.
command = _Lazy(commands=[click.Command(name) for name in _MODULE_OF])
