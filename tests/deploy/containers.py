"""A node that is reached as in a container: by running commands beside it."""

import json
import subprocess
import time

from tests.deploy.manifests import output


def eventually(question):
    """For what a command can only be asked again."""
    deadline = time.monotonic() + 90
    while not (answer := question()):
        assert time.monotonic() < deadline, "it never held"
        time.sleep(0.2)
    return answer


class Container:
    def __init__(self, enter, log_file):
        """`enter` is a command that runs its arguments inside."""
        self.enter, self.log_file, self.process = enter, log_file, None

    def start(self, command):
        with self.log_file.open("a") as log:
            self.process = self.popen(*command, stderr=log)
        assert "is running" in self.process.stdout.readline(), self.log_file.read_text()

    def popen(self, *command, **more):
        return subprocess.Popen(
            [*self.enter, *command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, **more
        )

    def run(self, *command):
        return subprocess.run([*self.enter, *command], stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def covey(self, *arguments, **variables):
        settings = [f"{name}={value}" for name, value in variables.items()]
        return json.loads(output(self.run("env", *settings, "covey", *arguments, "--json")))

    def await_links(self, *names):
        eventually(lambda: {peer["name"] for peer in self.covey("peer", "list") if peer["connected"]} >= set(names))

    def stop(self):
        """Returns the exit status."""
        if self.process and self.process.returncode is None:
            self.process.terminate()
            self.process.communicate(timeout=60)
        return self.process and self.process.returncode
