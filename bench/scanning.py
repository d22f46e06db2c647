"""What scanning costs, and what it finds in ordinary source code: the packages that are installed here.

Every find counts as false, but for private keys that `cryptography` can load or that it wants a password for.
"""

import json
import os
import re
import secrets
import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

from cryptography.hazmat.primitives.serialization import load_pem_private_key

from exitgate.credentials.keyring import Keyring
from exitgate.credentials.placeholders import placeholders
from exitgate.credentials.scan.scanner import Find, Scanner
from exitgate.policy.loader import load_policy

MAX_SECONDS_A_GB = 1.5
MIN_MB_A_FALSE_FIND = 50
WANTED_BYTES = 200_000_000
CHUNK = 65536
SOURCE = {".py", ".pyi", ".js", ".ts", ".c", ".h", ".cpp", ".pyx", ".json", ".md", ".rst", ".txt", ".yaml"}


def scanner() -> Scanner:
    """For a policy with twenty secrets and two patterns."""
    names = [f"MADE_UP_{number}" for number in range(20)]
    os.environ.update({name: secrets.token_urlsafe(30) for name in names})
    policy = load_policy(
        {
            "version": 1,
            "secrets": {name: {"env": name} for name in names},
            "services": {"api": {"hosts": "api.test", "allow": "all", "secrets": names}},
            "patterns": {"employee_id": "EMP-[0-9]+", "corp_token": r"\bcorp_[A-Za-z0-9]{32}\b"},
        }
    )
    key = secrets.token_bytes(32)
    keyring = Keyring(policy.secrets, {None: placeholders(policy.secrets, key)})
    keyring.require_values()
    keyring.shared_forms().compile()
    return Scanner(policy, keyring, key)


def source_files() -> Iterator[tuple[Path, bytes]]:
    for root in dict.fromkeys(sysconfig.get_path(name) for name in ("purelib", "stdlib")):
        for path in sorted(Path(root).rglob("*")):
            if path.suffix in SOURCE and path.is_file():
                yield path, path.read_bytes()


def is_private_key(data: bytes, find: Find) -> bool:
    if find.kind != "private_key":
        return False
    begin = data.rindex(b"-----BEGIN", 0, find.start)
    block = re.match(rb"(?s).*?-----END[A-Z ]*-----", data[begin:])
    try:
        load_pem_private_key(block[0].replace(b"\\n", b"\n") if block else b"", None)
    except TypeError:  # It wants a password.
        return True
    except ValueError:
        return False
    return True


def seconds_a_gb(search: Scanner, data: bytes) -> float:
    stream = search.stream()
    started = time.process_time()
    for start in range(0, len(data), CHUNK):
        stream.feed(data[start : start + CHUNK])
    stream.flush()
    return (time.process_time() - started) / len(data) * 1e9


def main() -> int:
    search = scanner()
    files, size, false = [], 0, 0
    for path, data in source_files():
        for find in search.find(data):
            real = is_private_key(data, find)
            false += not real
            print(f"{'real' if real else 'false'}: {find.kind} in {path.name}, at byte {find.start}")
        files.append(data)
        size += len(data)
        if size >= WANTED_BYTES:
            break
    print(f"{false} false finds in {size / 1e6:.0f} MB, in {len(files):,} files")

    sample = b"".join(files[::2])
    bodies = {
        "source code": sample,
        "source code in JSON": json.dumps(sample.decode("latin-1")).encode(),
        "random bytes": os.urandom(50_000_000),
    }
    costs = {name: min(seconds_a_gb(search, data) for _ in range(3)) for name, data in bodies.items()}
    for name, cost in costs.items():
        print(f"{name}: {cost:.2f} s of processor time a GB, best of 3 (at most {MAX_SECONDS_A_GB})")
    return int(max(costs.values()) > MAX_SECONDS_A_GB or false * MIN_MB_A_FALSE_FIND * 1e6 >= size)


if __name__ == "__main__":
    sys.exit(main())
