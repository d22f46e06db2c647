"""The certificates in a CA file. A block in doubt is an error, never trusted or skipped in silence."""

import re

_BEGIN = b"-----BEGIN CERTIFICATE-----"
# OpenSSL skips such a block, which is how people turn one off, and `cryptography` reads it.
_NOT_AT_LINE_START = re.compile(rb"(?<=[^\r\n])(?<!\xef\xbb\xbf)(?<!-----END CERTIFICATE-----)-----BEGIN ")


def read_roots(data: bytes) -> frozenset[bytes]:
    """Each in DER. Raises `ValueError`."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    if found := _NOT_AT_LINE_START.search(data):
        line = data.count(b"\n", 0, found.start()) + 1
        raise ValueError(f"line {line} of this file has text before BEGIN: remove that, or the whole block")
    if b"-----BEGIN TRUSTED CERTIFICATE" in data:
        raise ValueError("this file holds a TRUSTED CERTIFICATE: make it a plain one with `openssl x509`")
    try:
        certificates = x509.load_pem_x509_certificates(data)
    except (ValueError, x509.InvalidVersion):
        raise ValueError("this file holds no PEM certificate (BEGIN CERTIFICATE) that can be read") from None
    if len(certificates) < data.count(_BEGIN):
        raise ValueError("a certificate in this file is cut short")
    return frozenset(certificate.public_bytes(Encoding.DER) for certificate in certificates)
