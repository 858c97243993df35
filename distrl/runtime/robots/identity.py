"""A run's certificate and token. They are made once, and kept where only their owner can read them."""

import datetime
import secrets
from contextlib import suppress
from pathlib import Path
from ssl import PROTOCOL_TLS_SERVER, SSLContext, SSLError, TLSVersion

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from distrl.core.address import split_address
from distrl.core.errors import InputError
from distrl.core.files import write_atomically
from distrl.robot.pairing import PAIRING_FILE, Pairing, fingerprint_of
from distrl.runtime.run_folder import SECRETS_DIRECTORY

_VALID_DAYS = 36_500  # Robots pin the certificate, and do not read its dates.


class Identity:
    def __init__(self, run: Path) -> None:
        self.pairing_file = run / PAIRING_FILE
        self._vault = run / SECRETS_DIRECTORY
        self._vault.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._vault.chmod(0o700)
        _add_secrets_to_gitignore(run / ".gitignore")
        keys, token = self._vault / "certificate.pem", self._vault / "token"
        if not keys.exists():
            self._write(keys, _new_certificate())
        if not token.exists():
            self._write(token, secrets.token_urlsafe(32).encode())
        self.context = SSLContext(PROTOCOL_TLS_SERVER)
        self.context.minimum_version = TLSVersion.TLSv1_3
        self.context.num_tickets = 0
        try:
            self.context.load_cert_chain(keys)
            certificate = x509.load_pem_x509_certificate(keys.read_bytes())
            self.token = token.read_text("ascii").strip()
            if not self.token:
                raise ValueError("the token is empty")
        except (SSLError, ValueError) as error:
            raise InputError(f"{self._vault} is damaged: remove it, and pair the robots again") from error
        self._fingerprint = fingerprint_of(certificate.public_bytes(serialization.Encoding.DER))

    @property
    def earlier_port(self) -> int:
        """The one that the run last listened on, or 0."""
        with suppress(OSError, ValueError):
            return split_address((self._vault / "address").read_text())[1]
        return 0

    def publish(self, bound: str, advertised: str) -> None:
        self._write(self._vault / "address", bound.encode())
        self._write(self.pairing_file, Pairing(advertised, self._fingerprint, self.token).to_bytes())

    def _write(self, path: Path, data: bytes) -> None:
        """By way of the closed folder, so that nobody else can open it at any moment."""
        draft = self._vault / "draft"
        write_atomically(draft, data)
        draft.chmod(0o600)
        draft.replace(path)


def _add_secrets_to_gitignore(path: Path) -> None:
    """Exclude the secrets from Git, and from the working directory that a user's own `ray.init` uploads."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    patterns = [f"/{PAIRING_FILE}".encode(), f"/{SECRETS_DIRECTORY}/".encode()]
    if missing := [pattern for pattern in patterns if pattern not in lines]:
        write_atomically(path, b"\n".join([*lines, *missing, b""]))


def _new_certificate() -> bytes:
    """A private key, and a certificate signed with it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "distrl learner")])
    now = datetime.datetime.now(datetime.UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now,
        not_valid_after=now + datetime.timedelta(_VALID_DAYS),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + certificate.public_bytes(pem)
