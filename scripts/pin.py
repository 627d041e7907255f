"""Writes constraints.txt: the newest versions that fit pyproject.toml, by name and version only."""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADER = "# The versions that Covey is tested with. Written by `make constraints`.\n"


def main() -> None:
    resolve = ["install", "--quiet", "--disable-pip-version-check", "--dry-run", "--ignore-installed", "--report", "-"]
    pip = subprocess.run([sys.executable, "-m", "pip", *resolve, ".[dev]"], cwd=ROOT, stdout=subprocess.PIPE)
    if pip.returncode:
        sys.exit("pip found no versions that fit, so constraints.txt is as it was.")
    versions = {
        re.sub(r"[-_.]+", "-", package["metadata"]["name"]).lower(): package["metadata"]["version"]
        for package in json.loads(pip.stdout)["install"]
        if not package["is_direct"]
    }
    pins = "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))
    (ROOT / "constraints.txt").write_text(HEADER + pins, encoding="utf-8")


if __name__ == "__main__":
    main()
