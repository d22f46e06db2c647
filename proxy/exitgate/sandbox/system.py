"""The read-only system. /etc is made up, with a short list of the host's entries that hold no credentials."""

import grp
import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path

from exitgate.sandbox.capture import ADDRESS
from exitgate.sandbox.layout import Access, Layout
from exitgate.sandbox.paths import walk

HOSTNAME = "exitgate"

_TREES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_ETC = """
    alternatives ld.so.cache ld.so.conf ld.so.conf.d ld-musl-* localtime timezone locale.alias
    os-release debian_version lsb-release protocols services mime.types shells
    terminfo inputrc bash.bashrc vim fonts groff manpath.config
    ssl/openssl.cnf pki/tls/openssl.cnf crypto-policies
    java java-* maven/m2.conf maven/logging python3* perl
""".split()  # noqa: SIM905
_OTHER_CONFIGURATION = ("/usr/etc", "/usr/local/etc")


def show_system(layout: Layout) -> None:
    for path in [*map(Path, _TREES), *_etc()]:
        layout.show(path)
    for scratch in ("/tmp", "/var/tmp"):
        layout.mount(Path(scratch), Access.PRIVATE)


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


def made_up_files(home: Path) -> dict[Path, bytes]:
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
