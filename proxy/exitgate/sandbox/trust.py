"""Trust stores for the inside. They hold the gate's CA alone, since the gate ends all TLS that leaves."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
_OTHER_BUNDLES = ("/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt")
_JAVA_STORES = ("lib/security/cacerts", "jre/lib/security/cacerts", "lib/jvm/lib/security/cacerts")


def trust_files(ca: bytes, installations: Iterable[Path], cache: Path) -> dict[Path, bytes]:
    """What to lay over the system's bundle, and over the store of each JDK.

    Naming a store in JAVA_TOOL_OPTIONS would work too, but then every JVM announces it on stderr.
    """
    files = dict.fromkeys([BUNDLE, *map(Path, _OTHER_BUNDLES)], ca)
    jdks = [*Path("/usr").glob("lib*/jvm/*"), *installations]
    if stores := [jdk / store for jdk in jdks for store in _JAVA_STORES if os.access(jdk / store, os.F_OK)]:
        files |= dict.fromkeys(stores, _cached_java_store(ca, cache))
    return files


def trust_files_for_image(ca: bytes, variables: Mapping[str, str], cache: Path) -> dict[Path, bytes]:
    """We cannot look into an image, so Java's store goes where Debian and its JAVA_HOME would have it."""
    stores = [Path("/etc/ssl/certs/java/cacerts")]
    if (jdk := Path(variables.get("JAVA_HOME", ""))).is_absolute():
        stores += [jdk / store for store in _JAVA_STORES[:2]]
    bundles = dict.fromkeys([BUNDLE, *map(Path, _OTHER_BUNDLES)], ca)
    return bundles | dict.fromkeys(stores, _cached_java_store(ca, cache))


def _cached_java_store(ca: bytes, cache: Path) -> bytes:
    path = cache / f"java-{hashlib.sha256(ca).hexdigest()[:16]}.p12"
    with suppress(OSError):
        return path.read_bytes()
    store = _java_store(ca)
    with suppress(OSError):
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(store)
        draft.replace(path)
    return store


def _java_store(ca: bytes) -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    entry = pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(ca), b"exitgate")
    return pkcs12.serialize_java_truststore([entry], NoEncryption())
