"""A real kube-apiserver and its etcd, on loopback. With no kubelet it admits pods, but runs none."""

import contextlib
import json
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request

from tests.cluster import free_address
from tests.deploy.containers import eventually


class ApiServer:
    def __init__(self, folder):
        self._folder, self._token, self._address = folder, secrets.token_hex(), free_address()
        self._certificate, self._key = folder / "certificate.pem", folder / "key.pem"
        self.kubeconfig = folder / "kubeconfig"

    @contextlib.contextmanager
    def running(self):
        (host, port), folder = self._address.split(":"), self._folder
        making = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{host}".split()
        subprocess.run([*making, "-keyout", self._key, "-out", self._certificate], check=True, capture_output=True)
        (folder / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
        self._write_kubeconfig()
        etcd = f"http://{free_address()}"
        store = {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": f"http://{free_address()}",
        }
        server = {
            "etcd-servers": etcd,
            "bind-address": host,
            "advertise-address": host,
            "secure-port": port,
            "tls-cert-file": self._certificate,
            "tls-private-key-file": self._key,
            "token-auth-file": folder / "tokens",
            "service-account-issuer": "test",
            "service-account-key-file": self._key,
            "service-account-signing-key-file": self._key,
            "service-cluster-ip-range": "10.96.0.0/24",
            "endpoint-reconciler-type": "none",
            # No controller is there to make the default account.
            "disable-admission-plugins": "ServiceAccount",
        }
        with self._process("etcd", store), self._process("kube-apiserver", server) as process:
            eventually(lambda: process.poll() is not None or self._ready())
            assert process.poll() is None, (folder / "kube-apiserver.log").read_text()
            yield self

    def call(self, path, body=None):
        """Returns the status and the text of the answer."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"https://{self._address}{path}", body and json.dumps(body).encode(), headers)
        trusting = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self._certificate))
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting).open(request)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.read().decode()

    def get(self, path):
        status, text = self.call(path)
        assert status == 200, text
        return json.loads(text)

    def _ready(self):
        with contextlib.suppress(OSError):
            return self.call("/readyz")[0] == 200

    def _write_kubeconfig(self):
        cluster = {"server": f"https://{self._address}", "certificate-authority": str(self._certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))

    @contextlib.contextmanager
    def _process(self, program, options):
        command = [program, *(f"--{name}={value}" for name, value in options.items())]
        with (self._folder / f"{program}.log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
            try:
                yield process
            finally:
                process.kill()
