"""A task whose base is on its way takes no worker."""

import fcntl
import os
import shutil

from tests.cluster import SH, until_task

# The origin's git packs nothing for as long as the test holds the lock.
SLOW_GIT = '#!/bin/sh\ncase "$*" in *pack-objects*) flock {lock} true;; esac\nexec {git} "$@"\n'


async def test_it_holds_up_only_its_own_session_survives_a_restart_and_can_be_cancelled(cluster, repo, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    (programs / "git").write_text(SLOW_GIT.format(lock=tmp_path / "lock", git=shutil.which("git")))
    (programs / "git").chmod(0o755)
    workers = {"keeper": SH, "single": SH | {"persistent": False, "concurrency": 1}}
    laptop, server = cluster.mesh(
        laptop={"env": {"PATH": f"{programs}:{os.environ['PATH']}"}},
        server={"workers": workers, "node": {"max_processes": 1}},
    )
    note = f"echo $COVEY_TASK_ID >> {tmp_path}/order"
    async with laptop.client() as away, server.client() as other:
        with (tmp_path / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            await away.send("single@server", f"{note}; echo 1 > file", task_id="first", **repo.worktree)
            await away.follow_up("first", f"{note}; echo 2 >> file", task_id="second")
            await away.send("keeper@server", note, task_id="unwanted", **repo.worktree)
            await away.send("keeper@server", note, task_id="behind")
            first = await until_task(away, "first", lambda task: task.reason)
            assert (first.state, first.reason) == ("queued", "waiting for its base to come from laptop")
            await until_task(away, "unwanted", lambda task: task.reason)

            await server.restart()
            for worker in workers:
                assert (await other.run(worker, "echo through")).report == "through\n"
            assert (await away.get("behind")).state == "queued"
            await away.cancel("unwanted")
            assert (await away.wait("behind")).state == "completed"
            assert [(await away.get(name)).state for name in ("unwanted", "first", "second")] == [
                *("cancelled", "queued", "queued")
            ]
        second = await away.wait("second")
    assert (second.state, second.attempt, repo.read(second, "file")) == ("completed", 1, "1\n2")
    assert (tmp_path / "order").read_text().split() == ["behind", "first", "second"]
