"""The providers whose keys Covey knows: where each key is found, and where it may go."""

from collections.abc import Mapping
from dataclasses import dataclass, field

BEARER, ANTHROPIC_HEADER, GOOGLE_HEADER = "authorization", "x-api-key", "x-goog-api-key"
# A gateway may speak any provider's API.
KEY_HEADERS = (BEARER, ANTHROPIC_HEADER, GOOGLE_HEADER, "api-key")


@dataclass(frozen=True, slots=True)
class Provider:
    key_variables: tuple[str, ...]
    url: str
    # What the provider's own libraries read in place of `url`.
    url_variable: str = ""
    headers: tuple[str, ...] = (BEARER,)
    # What opencode's libraries expect at the end of a base URL, while the provider's own add it themselves.
    version: str = ""
    # Of one that serves several APIs: the path of each, by the header in which that API takes its key.
    paths: Mapping[str, str] = field(default_factory=dict)

    def bases(self, url: str) -> dict[str, str]:
        """By header, the base URL of the calls that carry the key in it."""
        paths = self.paths if url == self.url else {}
        return {header: url.rstrip("/") + paths.get(header, "") for header in self.headers}


_OPENCODE = {BEARER: "/openai/v1", ANTHROPIC_HEADER: "/anthropic/v1", GOOGLE_HEADER: "/google/v1beta"}

# By opencode's names for them.
PROVIDERS = {
    "anthropic": Provider(
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        (ANTHROPIC_HEADER, BEARER),
        "/v1",
    ),
    "openai": Provider(("OPENAI_API_KEY", "CODEX_API_KEY"), "https://api.openai.com/v1", "OPENAI_BASE_URL"),
    "google": Provider(
        ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        (GOOGLE_HEADER, BEARER),
        "/v1beta",
    ),
    "openrouter": Provider(("OPENROUTER_API_KEY",), "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL"),
    "opencode": Provider(("OPENCODE_API_KEY",), "https://opencode.ai/inference", "", (*_OPENCODE,), paths=_OPENCODE),
    "opencode-go": Provider(
        ("OPENCODE_API_KEY",), "https://opencode.ai/inference/go", "", (*_OPENCODE,), paths=_OPENCODE
    ),
    "cerebras": Provider(("CEREBRAS_API_KEY",), "https://api.cerebras.ai/v1"),
    "deepseek": Provider(("DEEPSEEK_API_KEY",), "https://api.deepseek.com"),
    "groq": Provider(("GROQ_API_KEY",), "https://api.groq.com/openai/v1"),
    "mistral": Provider(("MISTRAL_API_KEY",), "https://api.mistral.ai/v1"),
    "togetherai": Provider(("TOGETHER_API_KEY",), "https://api.together.xyz/v1"),
    "xai": Provider(("XAI_API_KEY",), "https://api.x.ai/v1"),
}
GATEWAY = Provider((), "", headers=KEY_HEADERS)
KEY_VARIABLES = frozenset(name for provider in PROVIDERS.values() for name in provider.key_variables)
