"""Administering running nodes: users, peers, workers, settings and the doctor."""

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.cli.shell import Shell


def test_a_credential_wins_over_the_home_and_ends_with_its_user(a, b):
    credential = a.json("user", "add", "guest")["credential"]
    guest = Shell(a.home, COVEY_CREDENTIAL=credential)
    status = guest.json("status", "--home", b.home)
    assert (status["user"], status["node"]) == ("guest", "a")
    assert guest.refusal("config", "set", "node.name", "mine") == "permission_denied"
    assert "guest" in a("user", "list").stdout
    a("user", "remove", "guest")
    assert guest.refusal("task", "list") == "unauthenticated"


def test_an_address_takes_a_credential_to_another_node(a, b):
    credential = a.json("user", "add", "roamer")["credential"]
    # The link keeps its order, so b has the new list of users once it has run this.
    a("task", "send", "sh@b", "echo seen", "--wait")
    address = b.json("status")["listeners"]["api"]
    assert Shell(a.home, COVEY_CREDENTIAL=credential, COVEY_ADDRESS=address).json("peer", "list")[0]["name"] == "a"


def test_an_invite_stands_alone_on_stdout(a):
    invited = a("peer", "invite", "--valid-for", "5m")
    assert len(invited.stdout.split()) == 1
    assert "covey peer join" in invited.stderr


def test_an_outside_peer_is_enrolled_listed_and_removed(a, tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(key, hashes.SHA256())
    csr, out = tmp_path / "peer.csr", tmp_path / "out"
    enroll = ("peer", "enroll", "ci", "--csr", csr, "--out", out)
    assert "peer.csr: No such file" in a(*enroll, status=1).stderr
    csr.write_bytes(request.public_bytes(serialization.Encoding.PEM))
    assert a.refusal("peer", "enroll", "b", *enroll[3:]) == "already_exists"
    a(*enroll)
    certificate, root = (x509.load_pem_x509_certificate((out / n).read_bytes()) for n in ("cert.pem", "ca.pem"))
    certificate.verify_directly_issued_by(root)
    assert certificate.public_key() == key.public_key()
    assert "covey peer enroll ci --for USER" in a("doctor").stdout
    assert a.refusal("peer", "enroll", "ci", "--for", "absent") == "not_found"
    a("peer", "enroll", "ci", "--for", "owner")
    assert "acts for owner@a" in a("peer", "list").stdout
    assert [line.split()[:2] for line in a("peer", "list").stdout.splitlines()[1:]] == [
        ["b", "connected"],
        ["ci", "external"],
    ]
    a("peer", "remove", "ci")
    assert [peer["name"] for peer in a.json("peer", "list")] == ["b"]


def test_a_new_worker_takes_work_at_once_and_an_open_one_is_warned_of(a):
    added = a("worker", "add", "wide", "--sandbox", "off", "--user", "*", "--label", "k=v", "--", "rev")
    assert "anyone in the mesh" in added.stdout
    assert "act as its owner" in added.stdout
    assert a("task", "send", "", "abc\n", "--label", "k=v", "--wait").stdout == "cba\n"
    assert {"wide@a", "sh@b"} <= set(a("worker", "list").stdout.split())
    results = {check["check"]: check["result"] for check in a.json("doctor")["checks"]}
    assert [results[check] for check in ("settings", "node", "worker wide", "peer b")] == [
        "ok",
        "ok",
        "warn",
        "ok",
    ]
    a("worker", "remove", "wide")
    assert a.refusal("task", "send", "wide@a", "abc") == "unknown_worker"


def test_an_edit_by_hand_holds_only_after_a_reload(b):
    b("config", "set", "workers.sh.role", "before")
    file = b.home / "covey.toml"
    file.write_text(file.read_text().replace('"before"', '"after"'))
    assert b("config", "get", "workers.sh.role").stdout == "before\n"
    b("config", "reload")
    assert b.json("config", "get", "workers.sh.role")["value"] == "after"


def test_status_sums_up_the_node(a):
    task_id = a.send("cat", "[bold]a title")
    text = a("status").stdout
    assert all(part in text for part in ("Node a", "owner@a", "connected b", task_id, "[bold]a title"))
