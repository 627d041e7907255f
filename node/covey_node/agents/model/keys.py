"""The keys of a node's models."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path

from covey_node.agents.model.settings import ModelSettings
from covey_node.keys.secrets import NoKey, Scrubber, read_key


class Keys:
    """Reads afresh each time, so that a replaced key file needs no restart."""

    def __init__(self, models: Callable[[], Mapping[str, ModelSettings]], path: Callable[[str], Path]) -> None:
        self._models, self._path = models, path

    def files(self) -> list[Path]:
        return [self._path(model.api_key_file) for model in self._models().values() if model.api_key_file]

    def variables(self) -> set[str]:
        return {model.key_variable for model in self._models().values()}

    def read(self, model: ModelSettings) -> str:
        """Empty for a server that wants none."""
        return read_key(model.api_key_file, model.key_variable, self._path)

    def scrubber(self) -> Scrubber:
        keys = []
        for model in self._models().values():
            with contextlib.suppress(NoKey):
                keys.append(self.read(model))
        return Scrubber(keys)
