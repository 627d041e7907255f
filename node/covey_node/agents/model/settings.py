"""The settings of a named model."""

import os
import re
from collections.abc import Mapping
from typing import Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from covey_node.settings.section import Name, Section
from covey_node.workers.settings import WorkerSettings

Effort = Literal["low", "medium", "high"]
Api = Literal["chat", "responses"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)

_HOSTED = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}


class ModelSettings(Section):
    provider: Literal["openai", "anthropic"] = "openai"
    """The wire that it speaks. `openai` is any server with OpenAI's chat completions or its Responses API."""
    api: Api | None = None
    """For `openai`: the only API to use. By default the one that the server and the model need."""
    model: str = ""
    """The provider's name for it. By default the name of this table."""
    base_url: str = ""
    """Such as `http://127.0.0.1:11434/v1`. By default the provider's own service."""
    api_key_env: str = ""
    """The variable of the node's environment that holds the key. Without `base_url` or a key file it is
    `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`."""
    api_key_file: str = ""
    """A file that holds only the key, relative to the home. No sandbox can read it."""
    fallbacks: tuple[Name, ...] = ()
    """Named models to try in order when this one fails, each followed by its own fallbacks."""
    allow_subagent_use: bool = False
    """Once any model sets this, delegated work may use only those that do."""
    context_tokens: int = Field(default=0, ge=0, le=2**32 - 1)
    """The size of its context, which sizes a compacted history. 0 takes what pydantic-ai knows of the model."""
    max_output_tokens: int = Field(default=0, ge=0, le=2**32 - 1)
    """The longest answer to ask for. 0 leaves it open."""
    reasoning_effort: Effort | None = None
    """For a task that names none."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """By default the provider's."""
    retries: int = Field(default=4, ge=0, le=20)
    """How often a request is sent again after a rate limit or a passing fault, before the next fallback.
    Where none is left, a turn goes on waiting for a busy server."""
    timeout_s: float = Field(default=600, gt=0, le=86_400)
    """How long the server may be silent during a request."""

    @property
    def url(self) -> str:
        """The base as the provider's client wants it, which adds the rest of the path itself."""
        url = (self.base_url or _HOSTED[self.provider]).rstrip("/")
        if self.provider == "anthropic":
            return url.removesuffix("/messages").removesuffix("/v1")
        return url.removesuffix("/chat/completions").removesuffix("/responses")

    @property
    def at_openai(self) -> bool:
        """Whether the server is OpenAI's own, in any of its regions."""
        return not self.base_url or f".{urlsplit(self.base_url).hostname}".endswith(".api.openai.com")

    @property
    def key_variable(self) -> str:
        """A provider's usual variable is never sent to another server unasked."""
        if self.base_url or self.api_key_file:
            return self.api_key_env
        return self.api_key_env or f"{self.provider.upper()}_API_KEY"

    @field_validator("base_url")
    @classmethod
    def _is_a_plain_url(cls, url: str) -> str:
        if not url:
            return url
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"[^!-~]", url):
            raise ValueError("must be a URL such as http://127.0.0.1:11434/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("cannot hold a password or a query; name the key with api_key_env or api_key_file")
        return url

    @model_validator(mode="after")
    def _has_that_api(self) -> Self:
        if self.api and self.provider != "openai":
            raise ValueError('`api` is only for provider = "openai"')
        return self

    @model_validator(mode="after")
    def _names_one_key(self) -> Self:
        if self.api_key_env and self.api_key_file:
            raise ValueError("give `api_key_env` or `api_key_file`, not both")
        if not re.fullmatch(r"([A-Za-z_][A-Za-z0-9_]*)?", self.api_key_env):
            raise ValueError("`api_key_env` must be the name of a variable, such as MY_API_KEY, and not the key")
        # Every sandbox hides this path, so one that cannot be read as a path would stop every worker.
        if "\0" in self.api_key_file or os.path.expanduser(self.api_key_file).startswith("~"):
            raise ValueError("`api_key_file` has a NUL character, or starts with a ~ that is no user's home")
        return self


def require_known_models(models: Mapping[str, ModelSettings], workers: Mapping[str, WorkerSettings]) -> None:
    named = [(f"models.{name}.fallbacks", other) for name, model in models.items() for other in model.fallbacks]
    named += [(f"workers.{name}.model", w.model) for name, w in workers.items() if w.runner == "model" and w.model]
    for key, name in named:
        if name not in models:
            raise ValueError(f"{key} names {name!r}, and there is no such model; add it with `covey model add`")
