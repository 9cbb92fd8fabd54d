"""A throwaway certificate authority."""

import ssl
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple, Optional


class Identity(NamedTuple):
    cert: Path
    key: Path


class Authority:
    def __init__(self, parent: Path) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="ca-", dir=parent))
        self.cert, self._key = self._create(self.directory.name)

    def issue(self, name: str, hosts: str = "IP:127.0.0.1,DNS:localhost") -> Identity:
        """A certificate with the common name `name`, good for servers and clients."""
        return self._create(name, "-CA", str(self.cert), "-CAkey", str(self._key),
                            "-addext", f"subjectAltName={hosts}",
                            "-addext", "basicConstraints=critical,CA:FALSE")

    def context(self, identity: Optional[Identity] = None) -> ssl.SSLContext:
        """What a client needs to trust this authority, and to present `identity`."""
        context = ssl.create_default_context(cafile=str(self.cert))
        if identity:
            context.load_cert_chain(*identity)
        return context

    def _create(self, name: str, *options: str) -> Identity:
        identity = Identity(self.directory / f"{name}.crt", self.directory / f"{name}.key")
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
             "-nodes", "-days", "2", "-subj", f"/CN={name}",
             "-out", identity.cert, "-keyout", identity.key, *options],
            check=True, capture_output=True)
        return identity
