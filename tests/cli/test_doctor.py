"""What the doctor finds on the machine, and that each finding has its remedy."""

import json
import socket
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from covey.mesh import certificates
from covey_node.cli import machine_checks
from tests.cluster import Node, free_address


def findings(node, **env):
    checks = json.loads(node.covey("doctor", "--json", env=env).stdout)["checks"]
    assert all(check["remedy"] for check in checks if check["result"] != "ok")
    return {check["check"]: check for check in checks}


def results(found, *names):
    return [found[name]["result"] for name in names]


def write_certificate(file, days_left):
    key, name, now = certificates.new_key(), x509.Name.from_rfc4514_string("CN=web"), datetime.now(UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(9), now + timedelta(days_left))
    certificate = draft.sign(key, hashes.SHA256())
    file.write_bytes(certificate.public_bytes(Encoding.PEM) + certificates.key_bytes(key, Encoding.PEM))


def test_a_sound_node_passes_and_a_peers_wrong_clock_is_named(cluster, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import time\nreal = time.time\ntime.time = lambda: real() + 600\n")
    write_certificate(tmp_path / "web.pem", days_left=3)
    listen = {"http": free_address(), "http_certificate": str(tmp_path / "web.pem")}
    a, _ = cluster.mesh(a={"listen": listen}, b={"env": {"PYTHONPATH": str(tmp_path)}})
    a.home.chmod(0o700)
    found = findings(a)
    sound = ("database", "port api", "port mesh", "port http", "certificate node", "certificate mesh", "git")
    assert set(results(found, *sound)) == {"ok"}
    assert listen["http"] in found["port http"]["text"]
    assert "MiB free" in found["storage"]["text"]
    assert results(found, "certificate http", "peer b") == ["warn", "warn"]
    assert "s ahead" in found["peer b"]["text"]


def test_a_broken_database_a_taken_port_an_ended_certificate_and_no_git_are_found(tmp_path):
    write_certificate(tmp_path / "web.pem", days_left=-1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = {"http": f"127.0.0.1:{taken.getsockname()[1]}", "http_certificate": str(tmp_path / "web.pem")}
        node = Node(tmp_path / "a", "a", listen=listen)
        node.home.chmod(0o755)
        (node.home / "covey.db").write_text("not a database, but long enough to be taken for one" * 10)
        found = findings(node, PATH=str(tmp_path))
    assert results(found, "database", "port http", "certificate http") == ["fail", "fail", "fail"]
    assert results(found, "port api", "git") == ["ok", "warn"]
    assert found["storage"]["result"] == "warn"


async def test_a_git_that_is_too_old_is_named(tmp_path, monkeypatch):
    (tmp_path / "git").write_text("#!/bin/sh\necho git version 2.30.2\n")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (found,) = [finding async for finding in machine_checks.git(SimpleNamespace(home=tmp_path))]
    assert (found.result, found.remedy) == ("warn", "Install git 2.32 or later.")
