"""What the origin serves. It is the same in every run."""

import json
import random
import zipfile
from pathlib import Path

from bench._proxies.process import output

SMALL = (b'{"padding": "' + b"x" * 1024)[:1021] + b'"}\n'
LARGE_BYTES = 128 * 2**20
PACKAGES = [f"sample{number}" for number in range(30)]
COMMITS, FILES_A_COMMIT = 50, 20
_BLOCK = 2**20


def write_content(root: Path) -> None:
    chance = random.Random(0)
    (root / "api").mkdir(parents=True)
    (root / "api" / "small").write_bytes(SMALL)
    for name, block in ("binary", chance.randbytes(_BLOCK)), ("text", _text(chance, _BLOCK)):
        with (root / "api" / name).open("wb") as file:
            file.writelines([block] * (LARGE_BYTES // _BLOCK))
    for name in PACKAGES:
        _write_wheel(root / "simple" / name, chance)
    _write_repository(root, chance)


def _text(chance: random.Random, size: int) -> bytes:
    """JSON full of identifiers, which look more like a secret than prose does."""
    lines = (
        json.dumps(
            {"id": number, "sha": chance.randbytes(20).hex(), "title": "Mend the parser", "open": True}
        )
        for number in range(size // 80 + 1)
    )
    return "\n".join(lines).encode()[:size]


def _write_wheel(directory: Path, chance: random.Random) -> None:
    name = directory.name
    info, filename = f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
    directory.mkdir(parents=True)
    (directory / "index.html").write_text(f'<!DOCTYPE html><a href="{filename}">{filename}</a>\n')
    with zipfile.ZipFile(directory / filename, "w") as wheel:
        wheel.writestr(f"{name}/data", chance.randbytes(500_000))
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def _write_repository(root: Path, chance: random.Random) -> None:
    work = root / "work"
    git = ["git", "-C", work, "-c", "user.name=Bench", "-c", "user.email=bench@origin.test"]
    output(["git", "init", "--quiet", work], root)
    for commit in range(COMMITS):
        for number in range(FILES_A_COMMIT):
            (work / f"{commit}-{number}").write_bytes(chance.randbytes(20_000))
        output([*git, "add", "."], root)
        output([*git, "commit", "--quiet", "--message", str(commit)], root)
    output([*git, "gc", "--quiet"], root)
