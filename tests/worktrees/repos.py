"""Real git repositories for tests."""

import subprocess

SANDBOXED_SH = {"command": ["sh"], "empty_ok": True, "users": ["*"], "persistent": False, "concurrency": 16}


class Repo:
    def __init__(self, path, files=None, *options):
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main", *options)
        self.commit(files or {"a.txt": "one\n"})

    def git(self, *words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        done = subprocess.run(["git", "-C", self.path, *identity, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def read(self, task, name):
        """From the task's branch."""
        return self.git("show", f"{task.worktree.branch}:{name}")

    @property
    def worktree(self):
        """The options that send a task to a worktree of this repository."""
        return {"worktree": True, "repository": self.path}
