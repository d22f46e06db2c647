"""The system's files inside the sandbox: read-only trees, a generated /etc, and the trust stores.

Of the host's /etc, only a short list of entries that hold no credentials is shown. The trust stores hold the
gate's CA alone, since the gate intercepts all TLS.
"""

import grp
import hashlib
import json
import os
import pwd
import re
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from exitgate.sandbox.mounts.layout import MountAccess, MountLayout
from exitgate.sandbox.mounts.paths import walk
from exitgate.sandbox.network import ADDRESS

HOSTNAME = "exitgate"

_TREES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_ETC = """
    alternatives ld.so.cache ld.so.conf ld.so.conf.d ld-musl-* localtime timezone locale.alias
    os-release debian_version lsb-release protocols services mime.types shells
    terminfo inputrc bash.bashrc vim fonts groff manpath.config
    ssl/openssl.cnf pki/tls/openssl.cnf crypto-policies
    java java-* maven/m2.conf maven/logging python3* perl
    php/*/cli/conf.d php/*/mods-available php.d firefox-esr dotnet
""".split()  # noqa: SIM905
_OTHER_CONFIGURATION = ("/usr/etc", "/usr/local/etc")

BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
_OTHER_BUNDLES = ("/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt")
_JAVA_STORES = ("lib/security/cacerts", "jre/lib/security/cacerts", "lib/jvm/lib/security/cacerts")
_CHROMIUM_SETTINGS = ("/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing")
# Chromium's own sandbox needs user namespaces or a setuid helper, and ours allows neither.
_CHROMIUM_FLAGS = b'export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox --disable-dev-shm-usage"\n'


def show_system(layout: MountLayout) -> None:
    for path in [*map(Path, _TREES), *_etc()]:
        layout.show(path)
    for scratch in ("/tmp", "/var/tmp"):
        layout.mount(Path(scratch), MountAccess.PRIVATE)


def _etc() -> list[Path]:
    etc = Path("/etc")
    return [path for name in _ETC for path in (etc.glob(name) if "*" in name else [etc / name])]


def root_only() -> list[Path]:
    """The configuration that a sandbox started by root could read as its owner, and other users cannot."""
    if os.getuid() != 0:
        return []
    tops = [path for path in (*_etc(), *map(Path, _OTHER_CONFIGURATION)) if path.exists()]
    below = [Path(entry) for top in tops for entry in walk(top) if not entry.is_symlink()]
    return [path for path in (*tops, *below) if not path.stat().st_mode & stat.S_IROTH]


def generated_files(home: Path) -> dict[Path, bytes]:
    uid, gid = os.getuid(), os.getgid()
    user = group = "sandbox"
    with suppress(KeyError):
        user = pwd.getpwuid(uid).pw_name
    with suppress(KeyError):
        group = grp.getgrgid(gid).gr_name
    texts = {
        "passwd": f"{user}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"{group}:x:{gid}:\nnogroup:x:65534:\n",
        "hostname": f"{HOSTNAME}\n",
        "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
        "resolv.conf": f"nameserver {ADDRESS}\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    }
    return {Path("/etc", name): os.fsencode(text) for name, text in texts.items()}


def trust_files(ca: bytes, installations: Iterable[Path], cache: Path) -> dict[Path, bytes]:
    """What to lay over the system's bundle, and over the store of each JDK.

    Naming a store in JAVA_TOOL_OPTIONS would work too, but then every JVM announces it on stderr.
    """
    files = dict.fromkeys([BUNDLE, *map(Path, _OTHER_BUNDLES)], ca) | _browser_files(ca)
    jdks = [*Path("/usr").glob("lib*/jvm/*"), *installations]
    stores = [jdk / store for jdk in jdks for store in _JAVA_STORES if os.access(jdk / store, os.F_OK)]
    if stores:
        files |= dict.fromkeys(stores, _cached_java_store(ca, cache))
    return files


def trust_files_for_image(ca: bytes, variables: Mapping[str, str], cache: Path) -> dict[Path, bytes]:
    """We cannot look into an image, so Java's store goes where Debian and its JAVA_HOME would have it."""
    stores = [Path("/etc/ssl/certs/java/cacerts")]
    jdk = Path(variables.get("JAVA_HOME", ""))
    if jdk.is_absolute():
        stores += [jdk / store for store in _JAVA_STORES[:2]]
    bundles = dict.fromkeys([BUNDLE, *map(Path, _OTHER_BUNDLES)], ca)
    return bundles | _browser_files(ca) | dict.fromkeys(stores, _cached_java_store(ca, cache))


def _browser_files(ca: bytes) -> dict[Path, bytes]:
    """Browsers ignore the system's bundle, and take further roots from an administrator's policy."""
    blocks = re.findall(r"-----BEGIN CERTIFICATE-----([^-]+)-----END", ca.decode())
    chromium = json.dumps({"CACertificates": ["".join(block.split()) for block in blocks]}).encode()
    firefox = json.dumps({"policies": {"Certificates": {"Install": [str(BUNDLE)]}}}).encode()
    return {
        **{Path(settings, "policies/managed/exitgate.json"): chromium for settings in _CHROMIUM_SETTINGS},
        Path("/etc/chromium.d/exitgate"): _CHROMIUM_FLAGS,
        Path("/etc/firefox/policies/policies.json"): firefox,
    }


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

    entries = [
        pkcs12.PKCS12Certificate(certificate, b"exitgate-%d" % number if number else b"exitgate")
        for number, certificate in enumerate(x509.load_pem_x509_certificates(ca))
    ]
    return pkcs12.serialize_java_truststore(entries, NoEncryption())
