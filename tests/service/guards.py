"""Certificates and tokens for tests, and clients that use them."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import grpc
from programs import PATIENCE

TOKEN = "s3cret-Token_0123456789"
BEARER = (("authorization", f"Bearer {TOKEN}"),)


def openssl(*words):
    subprocess.run(["openssl", *map(str, words)], check=True, capture_output=True, timeout=PATIENCE)


@dataclass(frozen=True)
class Secrets:
    ca: Path
    cert: Path
    key: Path
    token: Path

    @staticmethod
    def write(folder, names="DNS:localhost,IP:127.0.0.1", token=TOKEN):
        """A new authority, and a certificate that it has signed."""
        folder.mkdir(exist_ok=True)
        made = Secrets(*(folder / name for name in ("ca.pem", "cert.pem", "key.pem", "token")))
        new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", 2]
        openssl(*new, "-subj", "/CN=authority", "-keyout", folder / "ca.key", "-out", made.ca)
        signed = ["-CA", made.ca, "-CAkey", folder / "ca.key", "-addext", f"subjectAltName={names}"]
        openssl(*new, *signed, "-subj", "/CN=server", "-keyout", made.key, "-out", made.cert)
        made.token.write_text(token + "\n")
        return made

    @property
    def server(self):
        return {"tls_cert": self.cert, "tls_key": self.key, "token_file": self.token}

    @property
    def link(self):
        return {"verifier_tls_ca": self.ca, "verifier_token_file": self.token}

    @property
    def client(self):
        return ["--tls-ca", self.ca, "--token-file", self.token]

    def connect(self, address):
        credentials = grpc.ssl_channel_credentials(self.ca.read_bytes())
        return grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)])
