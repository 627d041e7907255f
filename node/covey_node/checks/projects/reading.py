"""Reads what the finders need of a commit."""

import shutil

from covey.git import Repository
from covey.limits import MIB
from covey_node.checks.projects.recipes import PROGRAMS, READ, Project

_MOST_READ = 50
_MAX_FILE_BYTES = MIB


async def project_at(repository: Repository, commit: str) -> Project:
    entries = await repository.entries(commit)
    wanted = [entry for entry in entries if entry.is_file and READ.fullmatch(entry.path)]
    wanted = sorted(wanted, key=lambda entry: entry.path.endswith(".txt"))[:_MOST_READ]
    sizes = await repository.describe(entry.id for entry in wanted)
    texts = {
        entry.path: _decoded(await repository.run("cat-file", "blob", entry.id))
        for entry in wanted
        if entry.id in sizes and sizes[entry.id][1] <= _MAX_FILE_BYTES
    }
    return Project({entry.path for entry in entries}, texts, [name for name in PROGRAMS if shutil.which(name)])


def _decoded(printed: str) -> str:
    """PowerShell saves `pip freeze > requirements.txt` as UTF-16."""
    data = printed.encode(errors="surrogateescape")
    return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", errors="replace")
