"""Reads ca.pem and ca.key. Each holds one CA, or two during a rotation.

The signer is the first certificate in ca.pem whose key is in ca.key. So the two files may change one after
the other, in either order, and a certificate that ca.pem no longer holds signs nothing.
"""

import re
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from exitgate.errors import StartError
from exitgate.network.certificates import Ca, Key
from exitgate.network.trust import CaContents, check_ca, how_to_renew, read_ca
from exitgate.state import State

_KEY_BLOCK = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----", re.DOTALL)
_BAD_CERTIFICATE = (
    ValueError,
    TypeError,
    InvalidSignature,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.ExtensionNotFound,
)


@dataclass(frozen=True, slots=True)
class CaFiles:
    cas: list[Ca]
    """Those that have both a certificate and a key, in the order of ca.pem. Never empty."""
    others: list[x509.Certificate]
    """Certificates with no key here, such as roots that a user has added."""
    keys: list[Key] = field(repr=False)

    @property
    def signer(self) -> Ca:
        return self.cas[0]

    @property
    def newest(self) -> Ca:
        return max(self.cas, key=lambda ca: ca.certificate.not_valid_before_utc)


def read_ca_files(state: State) -> CaFiles:
    return parse_ca_files(state, read_ca(state))


def parse_ca_files(state: State, contents: CaContents) -> CaFiles:
    pem = contents.pem
    if pem is None:
        raise StartError(f"there is no CA at {state.ca_path}. A gate makes one when it starts.")
    check_ca(state, pem)
    cas, others = [], []
    try:
        certificates = x509.load_pem_x509_certificates(pem)
        keys = _parse_keys(state, contents.key_pem)
        for certificate in certificates:
            key = next((key for key in keys if key.public_key() == certificate.public_key()), None)
            if key is None:
                others.append(certificate)
            else:
                _check_self_signed_ca(certificate)
                cas.append(Ca(certificate, key))
    except _BAD_CERTIFICATE:
        raise StartError(
            f"{state.ca_path} is damaged, or is not a self-signed CA. {how_to_renew(state)}"
        ) from None
    if not cas:
        raise StartError(f"{state.ca_key_path} is not the key of {state.ca_path}. {how_to_renew(state)}")
    return CaFiles(cas, others, keys)


def _check_self_signed_ca(certificate: x509.Certificate) -> None:
    certificate.verify_directly_issued_by(certificate)
    certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier)
    if not certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca:
        raise ValueError("not a CA")


def _parse_keys(state: State, pem: bytes | None) -> list[Key]:
    if pem is None:
        raise StartError(f"the CA's key, {state.ca_key_path}, is missing. {how_to_renew(state)}")
    try:
        loaded = [load_pem_private_key(block, password=None) for block in _KEY_BLOCK.findall(pem)]
    except (ValueError, TypeError, UnsupportedAlgorithm):
        loaded = []
    keys = [key for key in loaded if isinstance(key, ec.EllipticCurvePrivateKey)]
    if not keys:
        raise StartError(f"{state.ca_key_path} is damaged, or is not a plain EC key. {how_to_renew(state)}")
    return keys
