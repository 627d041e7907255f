"""Running `covey` as a user would: in this process where that proves as much, else as a process."""

import json
import os
import subprocess
import sys

from click.testing import CliRunner

from covey_node.cli.main import covey

PROGRAM = [sys.executable, "-m", "covey_node"]


class Shell:
    def __init__(self, home, **env):
        self.home = home
        self.env = {name: None for name in os.environ if name.startswith("COVEY_")}
        self.env |= {"COVEY_HOME": str(home), "TERM": "xterm", **env}

    def __call__(self, *words, status=0, stdin=None):
        result = CliRunner().invoke(covey, list(map(str, words)), stdin, self.env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *words, **options):
        return json.loads(self("--json", *words, **options).stdout)

    def refusal(self, *words, **options):
        return self.json(*words, status=1, **options)["error"]

    def send(self, *words):
        return self("task", "send", *words).stdout.strip()

    def start(self, *words, **options):
        env = {name: value for name, value in (os.environ | self.env).items() if value is not None}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*PROGRAM, *words], env=env, **pipes | options)
