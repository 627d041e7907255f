"""The functions of the tests' `python` workers."""


async def echo(turn):
    return turn.prompt


async def script(turn):
    """Runs the request as the body of an async function of `turn` and `covey`, a client, on every turn."""
    import asyncio
    import textwrap

    from covey import Client, errors

    scope = {"asyncio": asyncio, "errors": errors}
    exec(f"async def body(turn, covey):\n{textwrap.indent(textwrap.dedent(turn.request), '    ')}", scope)
    async with Client() as covey:
        return await scope["body"](turn, covey)
