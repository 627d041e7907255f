"""`--home` and `--json`, which may stand before or after any subcommand."""

from pathlib import Path

import click


def shared_options() -> list[click.Parameter]:
    return [
        click.Option(
            ["--home"],
            metavar="DIR",
            expose_value=False,
            callback=_remember,
            help="The node's home. [default: COVEY_HOME, or ~/.covey]",
        ),
        click.Option(
            ["--json"], is_flag=True, expose_value=False, callback=_remember, help="Print JSON, for programs."
        ),
    ]


def _remember(ctx: click.Context, option: click.Parameter, value: object) -> None:
    if value == "":
        # An unset shell variable must not turn a command on the default node.
        raise click.BadParameter("it is empty.")
    if value:
        ctx.meta[f"covey.{option.name}"] = value


def wants_json() -> bool:
    return "covey.json" in click.get_current_context().meta


def named_home() -> Path | None:
    typed = click.get_current_context().meta.get("covey.home")
    return Path(typed) if typed else None
