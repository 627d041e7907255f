"""Writes small orders, and runs them."""

import zipfile

from covey import Client
from tests.cluster import SH


def step(execute="", *, check="", on_failure="stop", prompt="Do it.", note=""):
    return (
        f"- name: Work\n- prompt: {prompt}\n- on failure: {on_failure}\n"
        f"- execute: {execute}\n- check: {check}\n- note: {note}\n"
    )


def order(*steps, title="Job", cycle=1, retry=0, outputs=(), verify="true"):
    """A step is a command, or what `step` gives."""
    steps = [each if each.startswith("- name") else step(each) for each in steps or ["true"]]
    return (
        f'---\nschema_version: "1.0"\n---\n# {title}\n## Goal\nGet it done.\n'
        f"## General Setting\n- cycle: {cycle}\n- retry: {retry}\n"
        f"## Expected Outputs\n{''.join(f'- {name}{chr(10)}' for name in outputs)}## Execution Procedure\n"
        + "".join(f"## Step {number}\n{text}" for number, text in enumerate(steps, 1))
        + f"## Final Verification\n- execute: {verify}\n"
    )


HOLD = "sleep 600"


def archive(file, entries):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as out:
        for name, content in entries.items():
            out.writestr(name, content)
    return file


async def run(covey, text, worker, **options):
    added = await covey.orders.add(text, worker, **options)
    return await covey.orders.wait((await covey.orders.start(added.id)).id)


async def until_run(covey, run_id, condition):
    run = await covey.orders.get_run(run_id)
    while not condition(run):
        assert run.status == "running", run
        run = await covey.orders.get_run(run_id, after_revision=run.revision, wait_s=60)
    return run


async def held(covey, order_id, step_number=1):
    """Starts a run, and returns it once that step has come to its command."""
    started = await covey.orders.start(order_id)
    return await until_run(covey, started.id, lambda run: (run.step, run.phase) == (step_number, "execute"))


async def new_worker(covey, folder, **settings):
    """A worker whose workspace is the folder, and is named after it."""
    name = f"w{abs(hash(folder))}"
    await covey.configure({f"workers.{name}": SH | {"workspace": str(folder)} | settings})
    return name


async def hand_out(turn):
    async with Client() as covey:
        await covey.send("sh@a", HOLD, task_id="handed-out", required=True)
    return "RESULT: blocked"
