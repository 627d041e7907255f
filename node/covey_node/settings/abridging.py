"""Keeping most of a long covey.toml away from tomlkit, which takes about 1 ms and 10 kB for each table."""

import re
from itertools import groupby
from typing import Any

from covey_node.settings.keys import find

# Any heading, with the first two parts of its key if it is a plain one such as [workers.rook.env].
_HEADING = re.compile(r"^[ \t]*\[(?:([\w-]+)\.([\w-]+)[.\]])?.*", re.MULTILINE)


class Abridged:
    """`text` without the middle of each run of tables that are the same in `old` and `new`."""

    def __init__(self, text: str, old: dict[str, Any], new: dict[str, Any]) -> None:
        def is_untouched(heading: re.Match[str]) -> bool:
            before = find(old, heading.groups(""))
            # As text, because 1 == True.
            return before is not None and repr(before) == repr(find(new, heading.groups("")))

        # By the heading that it stood above.
        self._left_out: dict[str, str] = {}
        kept, position = [], 0
        for untouched, headings in groupby(_HEADING.finditer(text), is_untouched):
            if untouched and len(run := list(headings)) > 2:
                start, end = run[1].start(), run[-1].start()
                self._left_out[run[-1][0]] = text[start:end]
                kept.append(text[position:start])
                position = end
        self.text = "".join(kept) + text[position:]

    def restored(self, edited: str) -> str:
        return _HEADING.sub(lambda heading: self._left_out.get(heading[0], "") + heading[0], edited)
