"""Which addresses a sandbox may reach, and which settings name one. No connection is made."""

from ipaddress import ip_address, ip_network

import pytest

from covey_node.workers.settings import NodeSettings, WorkerSettings
from covey_node.workspaces.network import endpoints
from covey_node.workspaces.network.rules import Network, entry, host_of
from covey_node.workspaces.network.variables import machines_proxies

OWN = [ip_network("198.51.100.4"), ip_network("2001:db8:1::/64")]
PUBLIC = ["203.0.113.7", "198.51.100.5", "172.32.0.1", "2001:db8:2::1", "64:ff9b::cb00:7107", "::ffff:203.0.113.7"]
PRIVATE = ["10.0.0.5", "172.16.0.1", "192.168.1.1", "100.64.0.1", "224.0.0.1", "255.255.255.255", "fd12::1", "ff02::1"]
PRIVATE += ["::ffff:10.0.0.5", "64:ff9b::a00:5", "2002:a00:5::1", "::10.0.0.5", "64:ff9b:1::1"]
MACHINE = ["127.0.0.1", "127.8.8.8", "0.0.0.0", "::1", "::", "169.254.169.254", "fe80::1%eth0", "fd00:ec2::254"]
MACHINE += ["168.63.129.16", "198.51.100.4", "2001:db8:1::9", "::ffff:127.0.0.1", "64:ff9b::7f00:1", "2002:a9fe:a9fe::"]


def reached(mode, reach, name=None, port=443):
    network = Network(mode).reaching(*reach)
    return [
        address
        for address in (*PUBLIC, *PRIVATE, *MACHINE)
        if network.may_look_up(host := host_of(name or address), port)
        and network.allows(host, ip_address(address), port, OWN)
    ]


@pytest.mark.parametrize("name", [None, "any.example"])
def test_public_is_decided_by_the_address_whatever_name_leads_there(name):
    assert reached("public", [], name) == PUBLIC
    assert reached("listed", [], name) == reached("none", [], name) == []


@pytest.mark.parametrize("mode", ["public", "listed"])
@pytest.mark.parametrize("listed", ["*.corp.example", "Git.Corp.Example."])
def test_a_listed_name_may_be_private_but_leads_to_the_machine_only_with_its_port(mode, listed):
    assert reached(mode, [listed], "GIT.corp.example.") == PUBLIC + PRIVATE
    assert reached(mode, [f"{listed}:443"], "git.corp.example") == PUBLIC + PRIVATE + MACHINE


@pytest.mark.parametrize("name", ["corp.example", "evilcorp.example", "git.corp.example.org"])
def test_a_domain_covers_only_what_is_below_it(name):
    assert reached("listed", ["*.corp.example"], name) == []


def test_an_address_is_listed_in_any_spelling_and_for_its_port_alone():
    assert reached("listed", ["10.0.0.5:443", "[::1]:443", "127.0.0.1:80"]) == ["10.0.0.5", "::ffff:10.0.0.5", "::1"]
    assert reached("public", ["192.168.0.0/16", "fd12::1"]) == [*PUBLIC, "192.168.1.1", "fd12::1"]


def test_a_name_that_only_another_proxy_could_find_must_look_public():
    network = Network("public").reaching("wiki")
    names = ["wiki", "docs.example", "jenkins", "nas.local", "metadata.google.internal", "db.prod.svc"]
    assert [name for name in names if network.allows_unresolved(name, 80)] == names[:2]


@pytest.mark.parametrize(
    "text", ["", "*", "https://a.example", "a.example/x", "a:0", "a:70000", "10.0.0", "a b", "a*.b"]
)
def test_a_mistyped_entry_is_refused(text):
    with pytest.raises(ValueError, match="must be a host"):
        entry(text)


def test_variables_name_model_endpoints_and_mirrors_but_not_a_projects_own_servers():
    mirrors = {
        "PIP_INDEX_URL": "https://me:secret@pip.test/simple",
        "GOPROXY": "http://a.test:81,https://b.test|direct",
        "PLAYWRIGHT_DOWNLOAD_HOST": "http://browsers.test",
    }
    models = {"OPENAI_BASE_URL": "http://[::1]:8080/v1", "OLLAMA_HOST": "gpu.test"}
    models["OPENCODE_CONFIG_CONTENT"] = '{"$schema": "https://no.test", "options": {"baseURL": "http://llm.test:90"}}'
    models["AZURE_OPENAI_ENDPOINT"] = "http://own.test/v1"
    names = """BASE_URL APP_URL CYPRESS_BASE_URL PLAYWRIGHT_BASE_URL HTTPS_PROXY NPM_CONFIG_PROXY API_BASE S3_ENDPOINT
        INDEX_URL SEARCH_INDEX_URL DOCKER_REGISTRY DB_MIRROR MODEL_BUCKET_URL CLAUDE_WEBHOOK MOCK_OPENAI_BASE_URL"""
    others = dict.fromkeys(names.split(), "http://localhost:3000/v1")
    of_mirrors = ["pip.test:443", "a.test:81", "b.test:443", "browsers.test:80"]
    assert endpoints.in_variables(mirrors | models | others, models=False) == of_mirrors
    of_models = ["[::1]:8080", "gpu.test:11434", "llm.test:90", "own.test:80"]
    assert endpoints.in_variables(mirrors | models | others, models=True) == of_mirrors + of_models


def test_commands_and_settings_files_name_them_too():
    script = "pip install -i http://a.test . && npm ci --registry='http://b.test:2'; curl http://c.test"
    script += "\naider --openai-api-base http://d.test; npm config set @a:registry http://e.test; GOPROXY=http://f.test"
    assert endpoints.in_command(script, models=True) == ("a.test:80", "b.test:2", "d.test:80", "e.test:80", "f.test:80")
    text = (
        '# http://old.test\r\nproxy = http://p.test\r\nregistry = "sparse+https://crates.test/index/"\r\nx=http://[\r\n'
    )
    assert endpoints.in_settings_file(text) == ("crates.test:443",)


def test_the_usual_variables_name_the_machines_proxy_or_else_a_package_managers_settings(monkeypatch):
    monkeypatch.setattr("os.environ", {"GOPROXY": "http://mirror.test"})
    files = ['proxy = "p.test:3128"\r\nnoproxy=.corp.test,10.0.0.0/8', 'httpsProxy: "http://q.test"\nhttp-proxy=false']
    assert machines_proxies({}, files) == {
        "all": "p.test:3128",
        "no": ".corp.test,10.0.0.0/8",
        "https": "http://q.test",
    }
    assert machines_proxies({"PIP_PROXY": "http://r.test"}, []) == {"all": "http://r.test"}
    assert machines_proxies({"HTTP_PROXY": "http://s.test"}, files) == {"http": "http://s.test"}


@pytest.mark.parametrize(
    "script", ["uv run curl -i ", "pip install . && curl -i ", "pytest --base-url ", "INDEX=", "lint --index "]
)
def test_a_command_that_calls_its_own_server_opens_no_way_to_the_machines(script):
    assert endpoints.in_command(f"{script}http://localhost:3000", models=True) == ()


@pytest.mark.parametrize(
    "text",
    [
        '[env]\nDOCKER_REGISTRY = "OTHER"\n[registries]\nown = { index = "sparse+MIRROR/" }',
        'index = [\n  { name = "own", url = "MIRROR" },\n]\npublish-url = "OTHER"',
        "registry=MIRROR\n  https-proxy=OTHER",
        '"@scope:registry" "MIRROR"\nproxy "OTHER"',
        "GOFLAGS=-ldflags=-X=main.url=OTHER\nGOPROXY=MIRROR,direct",
        'networkSettings:\n  "*.test":\n    httpsProxy: OTHER\nnpmScopes:\n  own:\n    npmRegistryServer: MIRROR',
        '[env]\nAPI_URL = "OTHER"\n[[index]]\nurl = "MIRROR" # was OTHER',
        "init-author-url=OTHER\n@scope:registry=MIRROR",
        "[global]\nproxy = OTHER\nextra-index-url =\n    MIRROR",
        "channels:\n- MIRROR\nproxy_servers:\n  https: OTHER",
        "custom_channels:\n  own: MIRROR",
        '<settings xmlns="OTHER"\n OTHER">\n<!--\n<url>OTHER</url>\n-->\n<url>MIRROR</url>\n<ci.url>OTHER</ci.url>',
    ],
)
def test_of_a_settings_file_only_the_mirrors_count(text):
    text = text.replace("OTHER", "http://localhost:9000").replace("MIRROR", "https://mirror.test")
    assert endpoints.in_settings_file(text) == ("mirror.test:443",)


def test_a_number_is_never_taken_for_a_name():
    assert {host_of(text) for text in ("2130706433", "0x7f.1", "0177.0.0.1", "127.0.0.1.")} == {ip_address("127.0.0.1")}
    with pytest.raises(ValueError, match="not an address"):
        host_of("127.0.0.08")


@pytest.mark.parametrize("unwalled", [{"sandbox": "off"}, {"runner": "python", "function": "a:b"}])
def test_a_narrow_network_is_never_left_unenforced(unwalled):
    with pytest.raises(ValueError, match="needs a worker that runs in a sandbox"):
        WorkerSettings(command=["sh"], network="none", **unwalled)
    assert WorkerSettings(command=["sh"], network="none").wanted_sandbox(NodeSettings(sandbox="off")) == "walled"
    assert WorkerSettings(command=["sh"]).wanted_sandbox(NodeSettings(network="listed")) == "walled"
