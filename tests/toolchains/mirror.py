"""A package mirror for npm, pip, cargo and Go, whose name only its own proxy knows and whose authority is its own."""

import base64
import contextlib
import hashlib
import io
import json
import ssl
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST = "mirror.test"
URL = f"https://{HOST}"


def _tar(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size, entry.mode, entry.mtime = len(text), 0o755, 1_700_000_000
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def _zip(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def _packages():
    """Each has one package, `answer`, which knows the number 42."""
    manifest = {"name": "answer", "version": "1.0.0", "bin": {"answer": "say.js"}}
    npm = _tar(
        {
            "package/package.json": json.dumps(manifest),
            "package/index.js": "module.exports = 42",
            "package/say.js": "#!/usr/bin/env node\nconsole.log(42)",
        }
    )
    integrity = f"sha512-{base64.b64encode(hashlib.sha512(npm).digest()).decode()}"
    dist = {"tarball": f"{URL}/npm/answer.tgz", "integrity": integrity, "shasum": hashlib.sha1(npm).hexdigest()}
    wheel = _zip(
        {
            "answer.py": "NUMBER = 42",
            "answer-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n",
            "answer-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "answer-1.0.dist-info/RECORD": "",
        }
    )
    crate = _tar(
        {
            "answer-1.0.0/Cargo.toml": '[package]\nname = "answer"\nversion = "1.0.0"\n',
            "answer-1.0.0/src/lib.rs": "pub const NUMBER: i32 = 42;",
        }
    )
    entry = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    module, go = f"{HOST}/answer", f"/go/{HOST}/answer/@v"
    versions = {"1.0.0": manifest | {"dist": dist}}
    return {
        "/npm/answer": json.dumps({"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": versions}),
        "/npm/answer.tgz": npm,
        "/pypi/answer/": '<!DOCTYPE html><a href="/answer-1.0-py3-none-any.whl">answer-1.0-py3-none-any.whl</a>',
        "/answer-1.0-py3-none-any.whl": wheel,
        "/crates/config.json": json.dumps({"dl": f"{URL}/{{crate}}.crate"}),
        "/crates/an/sw/answer": json.dumps(entry),
        "/answer.crate": crate,
        f"{go}/v1.0.0.info": '{"Version": "v1.0.0"}',
        f"{go}/v1.0.0.mod": f"module {module}\n",
        f"{go}/v1.0.0.zip": _zip(
            {
                f"{module}@v1.0.0/go.mod": f"module {module}\n",
                f"{module}@v1.0.0/answer.go": "package answer\nconst Number = 42\n",
            }
        ),
    }


class Mirror(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.downloads, self.logins, self.proxy_logins = _packages(), [], [], []
        self.authority, key, own = folder / "authority.pem", folder / "key.pem", folder / "mirror.pem"
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        script = f"""{new} -subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out {self.authority}
            {new} -subj /CN={HOST} -addext subjectAltName=DNS:{HOST} -addext basicConstraints=CA:FALSE \
                -CA {self.authority} -CAkey ca.key -keyout {key} -out {own}"""
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(own, key)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.server.proxy_logins += self.headers.get_all("Proxy-Authorization", [])
        self.close_connection = True
        if self.path != f"{HOST}:443":
            return self.send_error(403)
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError), self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)
        return None

    def do_GET(self):
        self.server.logins += self.headers.get_all("Authorization", [])
        if (body := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        if isinstance(body, bytes) and self.command == "GET":
            self.server.downloads.append(self.path)
        data = body if isinstance(body, bytes) else body.encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/octet-stream")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Cache-Control", "max-age=3600")
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")
        return None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
