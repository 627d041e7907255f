"""The settings of a node as a host of workers, and of each worker."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from covey.limits import MAX_TIMEOUT_S
from covey_node.settings.section import NAME_PATTERN, Name, Section
from covey_node.workers.tool_names import require_tool
from covey_node.workspaces.network.rules import entry

Sandbox = Literal["auto", "strict", "off"]
OnRestart = Literal["run", "not_run"]
NetworkMode = Literal["public", "listed", "none", "host"]

_VARIABLE = re.compile(r"[^=\0]+")
# The key without which a runner has nothing to run.
_ESSENTIAL = {"command": "command", "python": "function", "acp": "command", "a2a": "url"}


def _is_an_entry(text: str) -> str:
    entry(text)
    return text


Reach = tuple[Annotated[str, AfterValidator(_is_an_entry)], ...]


class NodeSettings(Section):
    name: Name | None = None
    """The node's name in its mesh: at first the host's. It is read at start, and fixed once it has peers."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels of all its workers, by which tasks can be placed."""
    max_processes: int = Field(default=8, ge=1, le=10_000)
    """How many turns that need a process run at once."""
    sandbox: Sandbox = "auto"
    """`auto` uses bubblewrap, or else Landlock. `strict` refuses to run without bubblewrap, and `off` uses neither."""
    hidden: tuple[str, ...] = ()
    """What no sandbox can read even inside a folder that it sees, besides the node's home and the usual credentials."""
    max_memory_mib: int | None = Field(default=None, ge=16, le=2**31)
    """The memory of each turn, check or other command, with all that it starts. By default three quarters of
    the machine's, or of its container's."""
    max_pids: int | None = Field(default=None, ge=8, le=2**22)
    """How many processes and threads each may have at once. By default 4,096."""
    max_tmp_mib: int | None = Field(default=None, ge=1, le=2**31)
    """What its private /tmp may hold, and its /dev/shm. By default half of its memory."""
    network: NetworkMode = "public"
    """What a sandbox can reach: the `public` internet, only what is `listed` in `reach`, `none`, or all that the
    `host` can. It also holds for the checks of branches that come from peers."""
    reach: Reach = ()
    """Hosts, `*.domain`, addresses and ranges, with or without `:port`, that every sandbox can reach as well."""
    on_restart: OnRestart = "run"
    """Whether tasks that were queued here when the node stopped run afterwards, or end `not_run`."""
    shutdown_grace_s: float = Field(default=20, ge=0, le=86_400)
    """How long running turns and checks get to finish after SIGTERM."""


class FreeTimeSettings(Section):
    turns_per_day: int = Field(default=0, ge=0, le=1000)
    """How often in any 24 hours the idle worker is woken. 0 is never."""
    idle_minutes: float = Field(default=60, gt=0, le=525_600)
    """How long it must have had nothing to do."""
    timeout_s: float = Field(default=300, gt=0, le=MAX_TIMEOUT_S)
    """The time limit of each such turn."""
    max_tokens: int = Field(default=50_000, ge=1, le=2**32 - 1)
    """For `model`: the token budget of each such turn."""
    prompt: str = Field(default="", max_length=100_000)
    """What it is asked. By default, to tend its memory and notes."""
    user: Name = "owner"
    """Whose session and memory it has."""


class WorkerSettings(Section):
    role: str = Field(default="", max_length=64)
    """A word in lower case by which tasks can ask for any worker of this kind."""
    runner: Literal["command", "python", "model", "acp", "a2a"] = "command"
    """How it is driven."""
    command: tuple[str, ...] = ()
    """The program and its arguments. The prompt is its standard input, and the report its standard output."""
    context: Literal["stdin", "file"] = "stdin"
    """Where a `command` gets handoffs and notes: as `#` lines ahead of its prompt, or only in the JSON file
    that `COVEY_CONTEXT_FILE` names."""
    function: str = ""
    """For `python`: `module:name` of an `async def name(turn) -> str`. It runs inside the node."""
    path: str = "."
    """For `python`: a folder to import from, relative to the home."""
    model: str = ""
    """For `model`: the named model that it uses unless a task names another. By default the first.
    For `acp`: one of the agent's own models."""
    max_tokens: int = Field(default=0, ge=0, le=2**32 - 1)
    """For `model`: the token budget of an attempt, or 0 for none. A task can only lower it."""
    max_calls: int = Field(default=200, ge=1, le=1_000_000)
    """For `model`: how many model calls an attempt may make. A task can only lower it."""
    prompt_file: str = ""
    """For agents: a file of instructions, relative to the home, in place of its role's."""
    tools: tuple[str, ...] | None = None
    """For agents: the only tools that it gets. By default those of its role, or all."""
    orchestrator: bool = False
    """For agents: leaves only the tools for delegating."""
    permissions: Literal["allow", "deny", "ask"] = "ask"
    """For `acp`: how the agent's requests for permission are answered. `ask` asks the task's user."""
    approval_timeout_s: float = Field(default=3600, gt=0, le=MAX_TIMEOUT_S)
    """For `acp`: how long a request waits for the user before it is denied."""
    start_timeout_s: float = Field(default=60, gt=0, le=3600)
    """For `acp`: how long the agent may take to start, and to open or load a session. For `a2a`: how long
    it may be out of reach."""
    login: dict[str, str] = Field(default_factory=dict)
    """For `acp`: files that are copied into each session's folder, as the path there and the original's.
    Those of the presets are copied without their refresh tokens."""
    auth_method: str = ""
    """For `acp`: the agent's id for the way to log in that is tried when it asks for one."""
    url: str = ""
    """For `a2a`: where the agent's card is, as the base address or that of the `.json` file."""
    token_env: str = Field(default="", pattern=r"^([A-Za-z_][A-Za-z0-9_]*)?$")
    """For `a2a`: the variable of the node's environment that holds the agent's bearer token."""
    token_file: str = ""
    """For `a2a`: a file that holds the token, relative to the home. No sandbox can read it."""
    persistent: bool = True
    """One task at a time and one session for each user. Otherwise many at once, each in a fresh session."""
    closing_turn: bool = False
    """Before a persistent worker sleeps, it gets one more turn to save memory and revise its standing notes."""
    free_time: FreeTimeSettings = FreeTimeSettings()
    concurrency: int = Field(default=8, ge=1, le=100_000)
    """How many tasks a worker that is not persistent takes at once."""
    empty_ok: bool = False
    """An empty answer counts as `completed`, not as `no_result`."""
    timeout_s: float | None = Field(default=None, gt=0, le=MAX_TIMEOUT_S)
    """The time limit of a turn whose task has none. By default `tasks.timeout_s`."""
    workspace: str = ""
    """The folder that it works in, relative to the home. By default each user has one of their own."""
    setup: str = ""
    """A shell command that prepares each new worktree, in the sandbox, before its first turn."""
    writable: tuple[str, ...] = ()
    """What its sandbox may write besides the session, the workspace and a private /tmp."""
    readable: tuple[str, ...] = ()
    """What its sandbox may read besides the system, the toolchains and what it may write."""
    hidden: tuple[str, ...] | None = None
    """By default `node.hidden`."""
    sandbox: Sandbox | None = None
    """By default `node.sandbox`."""
    max_memory_mib: int | None = Field(default=None, ge=16, le=2**31)
    """By default `node.max_memory_mib`."""
    max_pids: int | None = Field(default=None, ge=8, le=2**22)
    """By default `node.max_pids`."""
    max_tmp_mib: int | None = Field(default=None, ge=1, le=2**31)
    """By default `node.max_tmp_mib`."""
    network: NetworkMode | None = None
    """By default `node.network`."""
    reach: Reach = ()
    """What its sandbox can reach besides `node.reach`."""
    on_restart: OnRestart | None = None
    """By default `node.on_restart`."""
    env: dict[str, str] = Field(default_factory=dict)
    """Variables for its processes. `$COVEY_SESSION_DIR` in a value stands for the session's folder,
    and `$COVEY_RANDOM` for a secret that is new each time."""
    pass_env: tuple[str, ...] = ()
    """Variables of the node's own environment that its processes get."""
    keys: Literal["outside", "inside"] = "outside"
    """`outside` gives its program stand-ins for model keys where it can, and its other processes no model key.
    `inside` gives them all the real ones."""
    users: tuple[str, ...] | None = None
    """Who may use it: user names, `owner`, `owner@NODE`, `owner@*` for the owners of all member nodes, or `*` for
    any user of the mesh. Only `nobody` lets in work whose user this node does not accept. By default `*`, but
    `owner@*` while its turns hold a real login, and `owner` for a process with no sandbox, whose users would own the
    node."""
    peers: bool = True
    """Whether it takes work that came through a peer."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels by which tasks can be placed."""

    @property
    def uses_process(self) -> bool:
        return self.runner in ("command", "acp", "model")

    @property
    def slots(self) -> int:
        return 1 if self.persistent else self.concurrency

    def wanted_sandbox(self, node: NodeSettings) -> Sandbox | Literal["walled"]:
        """Only a sandbox can narrow a network, so a worker with a narrow one never runs without."""
        wanted, narrow = self.sandbox or node.sandbox, ("listed", "none")
        is_narrow = self.network in narrow or (wanted == "auto" and (self.network or node.network) in narrow)
        return "walled" if is_narrow and wanted != "strict" else wanted

    @field_validator("role")
    @classmethod
    def _is_a_plain_word(cls, role: str) -> str:
        # "Coder" would escape the checks of `coder`, and "Reviewer" would get the tools that `reviewer` lacks.
        if not re.fullmatch(r"[a-z0-9_-]*", role):
            raise ValueError("must be one word of a-z, 0-9, - and _, such as coder")
        return role

    @field_validator("function")
    @classmethod
    def _names_a_function(cls, function: str) -> str:
        if function and not re.fullmatch(r"\w[\w.]*:\w[\w.]*", function):
            raise ValueError("must be written as module:name")
        return function

    @field_validator("tools")
    @classmethod
    def _names_tools(cls, tools: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in tools or ():
            require_tool(name)
        return tools

    @field_validator("url")
    @classmethod
    def _names_an_agent(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.username or parts.password or parts.query or parts.fragment:
            raise ValueError("must have no password, ? or #; a token goes in `token_env` or `token_file`")
        if url and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url):
            raise ValueError("must be an address such as https://agent.example.com")
        return url

    @field_validator("login")
    @classmethod
    def _stays_in_the_session(cls, login: dict[str, str]) -> dict[str, str]:
        for name, source in login.items():
            if {"", ".", ".."} & set(name.split("/")) or "\0" in name + source:
                raise ValueError(f"{name!r} must be a plain path inside the session's folder, such as agent/auth.json")
        return login

    @field_validator("users")
    @classmethod
    def _names_users(cls, users: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for user in users or ():
            if user not in ("*", "owner@*") and not re.fullmatch(NAME_PATTERN, user.removeprefix("owner@")):
                raise ValueError(f"{user!r} is not a user's name, owner, owner@NODE, owner@* or *")
        return users

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if (key := _ESSENTIAL.get(self.runner)) and not getattr(self, key):
            raise ValueError(f'runner = "{self.runner}" needs `{key}`')
        if self.network in ("listed", "none") and (self.sandbox == "off" or not self.uses_process):
            raise ValueError(f'network = "{self.network}" needs a worker that runs in a sandbox')
        if self.token_env and self.token_file:
            raise ValueError("give `token_env` or `token_file`, not both")
        if not self.persistent and (self.closing_turn or self.free_time.turns_per_day):
            raise ValueError("`closing_turn` and `free_time` need a persistent worker")
        if not all(_VARIABLE.fullmatch(name) for name in (*self.env, *self.pass_env)):
            raise ValueError("a name in `env` or `pass_env` is empty or has a =")
        texts = (
            *self.command,
            *self.env.values(),
            *self.writable,
            *self.readable,
            self.workspace,
            self.path,
            self.setup,
            self.token_file,
        )
        if any("\0" in text for text in texts):
            raise ValueError("a command, path or variable has a NUL character")
        return self
