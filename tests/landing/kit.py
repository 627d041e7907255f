"""A repository whose check fails on a file `bad`, or on `x` with `y`, and workers that can mend their work."""

from covey import State
from tests.cluster import until
from tests.worktrees.repos import Repo

CHECK = "test ! -e bad && ! { test -e x && test -e y; }\n"
FILES = {
    ".covey.toml": '[[checks]]\nname = "unit"\ncommand = ["sh check.sh"]\nattempts = 1\n',
    "check.sh": CHECK,
    "list": "start\n",
}
# A first turn runs its prompt, and a repair the script that it has left in the session.
_SCRIPT = """prompt=$(cat); echo "$prompt" >"$COVEY_SESSION_DIR/told"
case $prompt in *"Make your work land"*) sh "$COVEY_SESSION_DIR/repair" ;; *) sh -c "$prompt" ;; esac"""
AUTHOR = {"command": ["sh", "-c", _SCRIPT], "users": ["*"], "persistent": False, "concurrency": 8, "empty_ok": True}


def work(script, summary="Done", repair="true"):
    keep = f"cat >\"$COVEY_SESSION_DIR/repair\" <<'END'\n{repair}\nEND"
    return f"{keep}\n{script}\necho 'RESULT: completed'; echo 'SUMMARY: {summary}'"


class App(Repo):
    def __init__(self, path, files=FILES):
        super().__init__(path, files)
        self.git("config", "user.name", "Ann")
        self.git("config", "user.email", "ann@example.com")

    async def done(self, client, task_id, script, worker="author", **more):
        options = {key: more.pop(key) for key in ("summary", "repair") if key in more}
        task = await client.run(worker, work(script, **options), task_id=task_id, **self.worktree, **more)
        assert task.state == State.COMPLETED, task
        return task

    def branch(self, name, files):
        self.git("checkout", "-qb", name)
        self.commit(files)
        self.git("checkout", "-q", "main")
        return name

    async def land(self, client, *names, **more):
        await client.landings.land(names, repository=self.path, **more)
        return await client.landings.wait(names)

    def files(self, commit="main"):
        return set(self.git("ls-tree", "--name-only", commit).split()) - set(FILES)

    def require_only_green_tips(self):
        for commit in self.git("reflog", "--format=%H", "main").split():
            assert "bad" not in (files := self.files(commit)) and not {"x", "y"} <= files


def states(listed):
    return {entry.name: entry.state for entry in listed.landings}


async def until_entry(client, name, condition):
    async def holds():
        (entry,) = (await client.landings.list([name])).landings
        return entry if condition(entry) else None

    return await until(client, holds)
