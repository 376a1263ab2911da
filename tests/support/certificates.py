"""A certificate authority, and stores as keytool writes them."""

import datetime
import ipaddress
import subprocess
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12

from tailrace.testing.sandbox.java import java


class Identity(NamedTuple):
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @property
    def certificate_pem(self):
        return self.certificate.public_bytes(Encoding.PEM).decode()

    def key_pem(self, password=None, form=PrivateFormat.PKCS8):
        return self.key.private_bytes(Encoding.PEM, form, _sealing(password)).decode()

    def pkcs12(self, password):
        return pkcs12.serialize_key_and_certificates(b"me", *self, None, _sealing(password))

    def as_keys(self, prefix=""):
        return {
            f"{prefix}ssl.keystore.type": "PEM",
            f"{prefix}ssl.keystore.key": self.key_pem(),
            f"{prefix}ssl.keystore.certificate.chain": self.certificate_pem,
        }


def issue(name, issuer=None):
    """Valid for 127.0.0.1 alone. With no issuer, it is an authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    host = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - day)
        .not_valid_after(now + day)
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([host]), critical=False)
        .sign(issuer.key if issuer else key, hashes.SHA256())
    )
    return Identity(key, certificate)


def keytool(folder, arguments):
    command = [Path(java()).with_name("keytool"), "-J-XX:TieredStopAtLevel=1", "-noprompt"]
    subprocess.run([*command, *arguments.split()], cwd=folder, check=True, capture_output=True)


def _sealing(password):
    if password:
        return serialization.BestAvailableEncryption(password.encode())
    return serialization.NoEncryption()
