"""Puts the files that a log was rotated into in order of age."""

from collections.abc import Iterable
from contextlib import suppress
from heapq import merge
from pathlib import Path

from exitgate.audit.rotated import original, rotated_files


def rotated(log: Path) -> list[Path]:
    """Oldest first, without the log itself."""
    log = log.resolve() if log.is_symlink() else log
    files = rotated_files(log)
    numbered, dated = [], []
    for path in files:
        # While a file is being compressed, both forms are there.
        if path.suffix == ".gz" and path.with_suffix("") in files:
            continue
        mark = path.name[len(log.name) + 1 :].partition(".")[0]
        with suppress(FileNotFoundError):
            if mark.isdecimal() and len(mark) < len("YYYYMMDD"):
                numbered.append((-int(mark), path.stat().st_mtime, path))
            else:
                dated.append((mark.replace("-", ""), path.stat().st_mtime, path))
    # Names order the files of one scheme, even in a copy. Between the schemes only the clock can tell.
    schemes = [row[1:] for row in sorted(numbered)], [row[1:] for row in sorted(dated)]
    return [path for _, path in merge(*schemes)]


def oldest_first(paths: Iterable[Path]) -> list[Path]:
    """A shell gives `audit.jsonl*` with the newest file first. Different logs keep their order."""
    families: dict[Path, list[Path]] = {}
    for path in paths:
        families.setdefault(original(path), []).append(path)
    ordered = []
    for log, members in families.items():
        ranks = {path.name: rank for rank, path in enumerate(rotated(log) if members[1:] else ())}
        ordered += sorted(members, key=lambda path: ranks.get(path.name, len(ranks)))
    return ordered
