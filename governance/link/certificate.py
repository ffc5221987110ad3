"""The certificate of the link's port. Nodes pin it, so its names and dates do not matter, and it is never renewed."""

from datetime import UTC, datetime
from pathlib import Path

from django.conf import settings

from ailab.core.errors import Misconfigured
from ailab.core.storage.files import create_once
from machine.node.join_code import fingerprint


def certificate_file() -> Path:
    """With its key. The first call makes it."""
    path: Path = settings.AILAB.home / "link.pem"
    if not path.exists():
        create_once(path, _new())
    return path


def pin() -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    try:
        return fingerprint(
            x509.load_pem_x509_certificate(certificate_file().read_bytes()).public_bytes(Encoding.DER)
        )
    except ValueError:
        raise Misconfigured(
            f"{certificate_file()} is damaged. Take it from a backup, or delete it and join every node again."
        ) from None


def _new() -> bytes:
    # Imported here, since most installations never need it.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "AI-LAB")])
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(2000, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, tzinfo=UTC),
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem) + private
