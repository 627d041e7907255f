"""Stands in for the providers' account servers, behind a proxy on loopback. Each refresh token works once."""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import ThreadingHTTPServer

from tests.scripted_model import Handler

HOSTS = ("platform.claude.com", "auth.openai.com", "chatgpt.com")


def access_token(number, ends_at):
    account = {"chatgpt_account_id": "account", "chatgpt_plan_type": "plus"}
    claims = {"exp": int(ends_at), "number": number, "https://api.openai.com/auth": account}
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"


class Accounts:
    def __init__(self, folder, model):
        self.renewals, self.refused = 0, 0
        authority, self._tls = certificates(folder)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Proxy)
        self._server.model, self._server.accounts, self._server.tls = model, self, self._tls
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        self.variables = {
            "HTTPS_PROXY": f"http://127.0.0.1:{self._server.server_port}",
            "NO_PROXY": "127.0.0.1,localhost",
            **dict.fromkeys(("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"), str(authority)),
        }

    @property
    def refresh_token(self):
        return f"single-use-{self.renewals}"

    def renew(self, request):
        if self.refresh_token not in request:
            self.refused += 1
            return 400, {"error": "invalid_grant"}
        self.renewals += 1
        self.access_token = access_token(self.renewals, time.time() + 28_800)
        tokens = {"access_token": self.access_token, "id_token": self.access_token, "refresh_token": self.refresh_token}
        return 200, tokens | {"expires_in": 28_800, "scope": "user:inference user:profile"}

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Proxy(Handler):
    def do_CONNECT(self):
        if self.path.partition(":")[0] not in HOSTS:
            return self._send_json(403, {}, {})
        self._begin(200, {})
        self.request = self.server.tls.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False
        return None

    def do_GET(self):
        if self.path.endswith("/accounts/check"):
            routing = {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
            return self._send_json(200, {"accounts": [{"id": "account", **routing}]}, {})
        return self._send_json(426 if self.path.endswith("/responses") else 404, {}, {})

    def do_POST(self):
        if self.path.endswith("/responses"):
            self.path = "/v1/responses"
            return super().do_POST()
        request = self.rfile.read(int(self.headers.get("content-length", 0))).decode(errors="replace")
        status, answer = self.server.accounts.renew(request) if self.path.endswith("/oauth/token") else (404, {})
        return self._send_json(status, answer, {})


def certificates(folder):
    def make(name, *more):
        files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        subprocess.run(["openssl", "req", "-x509", "-subj", f"/CN={name}", *key, *files, *more], check=True)

    make("authority", "-addext", "keyUsage=keyCertSign")
    names = "subjectAltName=IP:127.0.0.1," + ",".join(f"DNS:{host}" for host in HOSTS)
    signed = ["-CA", folder / "authority.pem", "-CAkey", folder / "authority.key"]
    make("server", *signed, "-addext", names, "-addext", "basicConstraints=CA:FALSE")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem", folder / "server.key")
    return folder / "authority.pem", tls
