"""Runs schemathesis against a new node, in the folder that is named, and holds its hooks.

As the owner it may open listeners and dial addresses, so it is run in a network namespace of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

import schemathesis

from tests.cluster import ROOT, Cluster, python_worker
from tests.http.web import Web, with_http

# Made-up names would stop nearly every request at the first lookup.
REAL = {"worker": "echo", "agentId": "echo", "task_id": "known", "id": "known"}


def with_real_names(value):
    if isinstance(value, list):
        return [with_real_names(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    return {
        key: REAL[key] if key in REAL and isinstance(inner, str) and len(inner) % 3 != 2 else with_real_names(inner)
        for key, inner in value.items()
    }


@schemathesis.hook
def before_call(context, case, kwargs):
    case.body, case.query = with_real_names(case.body), with_real_names(case.query)
    case.path_parameters = with_real_names(case.path_parameters)
    # A drained node rightly answers 503 to all the tasks that follow.
    if case.path == "/v1/Drain":
        case.body = case.body | {"undo": True} if isinstance(case.body, dict) else {"undo": True}


def main(folder):
    cluster = Cluster(folder)
    try:
        node = cluster.node(**with_http(workers={"echo": python_worker("echo")}, watchers={"done_signal": "explicit"}))
        with node.blocking() as covey:
            covey.run("echo", "a report", task_id="known")
        web = Web(node)
        checks = "not_a_server_error,response_schema_conformance,content_type_conformance,status_code_conformance"
        return subprocess.run(
            [
                *(Path(sys.executable).with_name("schemathesis"), "run", f"{web.url}/v1/openapi.json"),
                *("--header", f"Authorization: Bearer {web.token}", "--checks", checks),
                *("--phases", "coverage,fuzzing", "--max-examples", os.environ.get("FUZZ_EXAMPLES", "20")),
                *(
                    "--seed",
                    os.environ.get("FUZZ_SEED", "1"),
                    "--generation-database",
                    "none",
                    "--suppress-health-check",
                    "all",
                ),
                # These two wait for a change, and none comes.
                *("--exclude-path-regex", "^/v1/(events|WaitForChange)$"),
            ],
            cwd=folder,
            env=os.environ | {"SCHEMATHESIS_HOOKS": "tests.http.fuzzing", "PYTHONPATH": str(ROOT)},
        ).returncode
    finally:
        cluster.close()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
