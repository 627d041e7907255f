"""Secrets leave a toolchain's settings, and what they mean stays."""

import tomllib

import pytest
import yaml

from covey_node.workspaces import redaction


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("https://me:s3@mirror/simple https://s3@other/", "https://mirror/simple https://other/"),
        ("http://me:p@ss@proxy:3128", "http://proxy:3128"),
        ("http://me:s/3#?@proxy:3128", "http://proxy:3128"),
        ("me:s3@proxy:3128", "proxy:3128"),
        ("https://a.test,https://me:s3@b.test/go|direct", "https://a.test,https://b.test/go|direct"),
        ("https://a.test:8080,https://me:s3@b.test", "https://a.test:8080,https://b.test"),
        ("sparse+https://me:s3@mirror/index/?x=1&access_token=s3", "sparse+https://mirror/index/?x=1&"),
        ("https://conda.test/t/s3-s3/main", "https://conda.test/main"),
        ("-Xmx1g -Dhttp.proxyPassword='s 3' -Dhttp.proxyHost=p", "-Xmx1g  -Dhttp.proxyHost=p"),
        ("ssh://git@host/repo git@host:repo https://npm.test/@scope/a https://npm.test:8443/@scope/a", None),
        ("localhost,127.0.0.1,.corp.test", None),
    ],
)
def test_a_value_loses_its_logins(given, left):
    assert redaction.value(given) == (left or given)


def test_names_of_secrets_are_told_from_their_look_alikes():
    secret = """npm_config_//npm.test/:_authToken NPM_CONFIG__AUTH YARN_NPM_AUTH_IDENT POETRY_PYPI_TOKEN_OURS
        POETRY_HTTP_BASIC_OURS_USERNAME UV_INDEX_OURS_PASSWORD CARGO_REGISTRIES_OURS_TOKEN MISE_GITHUB_TOKEN
        POETRY_PYPI_TOKEN_OUR_REGISTRY CARGO_REGISTRY_TOKEN key smtppass extraheader"""
    plain = """GIT_AUTHOR_NAME COREPACK_INTEGRITY_KEYS UV_KEYRING_PROVIDER @auth0:registry signingkey
        CARGO_REGISTRIES_AUTH_INDEX"""
    assert [name for name in f"{secret} {plain}".split() if redaction.is_secret(name)] == secret.split()


def test_lines_keep_their_sections_and_continuations():
    text = """; //npm.test/:_authToken=old\r
@auth0:registry=https://npm.test/ # was s3\r
//npm.test/:_authToken = s3\r
  registry=https://npm.test/\r
"//npm.test/:_password" "s3"
[global]
extra-index-url =
    https://me:s3@secrets.test/simple
password:
    s3
timeout = 5
"""
    assert redaction.lines(text) == (
        "@auth0:registry=https://npm.test/\n  registry=https://npm.test/\n"
        "[global]\nextra-index-url =\n    https://secrets.test/simple\ntimeout = 5\n"
    )


def test_trees_lose_secrets_at_any_depth():
    text = """# token = "old"
        [[index]]\nurl = "https://me:s3@mirror/"
        [registries.auth0]\nindex = "x"\ntoken = "s3"
        [env]\nAPI_KEY = { value = "s3" }\n[pypi-token]\nours = "s3" """
    left = {"index": [{"url": "https://mirror/"}], "registries": {"auth0": {"index": "x"}}, "env": {}}
    assert (tomllib.loads(cleaned := redaction.toml(text)), "old" in cleaned) == (left, False)
    text = "npmScopes:\n  ours:\n    npmRegistryServer: https://npm.test\n    npmAuthToken: s3\n    npmAlwaysAuth: true"
    assert yaml.safe_load(redaction.yaml(text)) == {"npmScopes": {"ours": {"npmRegistryServer": "https://npm.test"}}}


def test_git_reads_the_cleaned_settings_as_it_did_the_others():
    text = r"""[user]
        name = "Zoë \"Z\" O'Neil \\ #1" ; s3
    [url "https://x:s3@host.test/"]
        insteadOf = https://host.test/
    [http "https://host.test"]
        extraHeader = Authorization: s3
    [credential "https://host.test"]
        helper = "!echo password=s3"
    [core]
        autocrlf
    [alias]
        lg = "log\n--oneline"
    """
    assert list(redaction.git_settings(cleaned := redaction.git(text))) == [
        ("user.name", 'Zoë "Z" O\'Neil \\ #1'),
        ("url.https://host.test/.insteadof", "https://host.test/"),
        ("core.autocrlf", "true"),
        ("alias.lg", "log\n--oneline"),
    ]
    assert "s3" not in cleaned
