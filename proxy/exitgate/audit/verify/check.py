"""Whether logs are what the gates wrote. It changes nothing, and may run while they write."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from io import BufferedReader
from pathlib import Path

from exitgate.audit.exports import read_export
from exitgate.audit.heads import ChainHead, read_heads
from exitgate.audit.logs import STDIN, STDIN_NAME, open_with_rotated, total_size, unreadable
from exitgate.audit.records import timestamp
from exitgate.audit.rotated import original
from exitgate.audit.seals import keys_of
from exitgate.audit.verify.chains import RETIRED_HINT, ChainCheck
from exitgate.audit.verify.exported import ExportedHeads
from exitgate.audit.verify.report import ChainSummary, ExportSummary, IntegrityFinding, VerificationReport
from exitgate.audit.verify.scan import MAX_FINDINGS, LogScan
from exitgate.errors import UserError
from exitgate.state import State
from exitgate.terminal import count, escape_terminal

type ProgressCallback = Callable[[int, int], None]
"""Is given the bytes read so far, and those in all."""


def verify(
    logs: Sequence[Path],
    state: Path | None = None,
    *,
    keys: Collection[str] = (),
    heads_from: Path | None = None,
    export_files: Sequence[Path] = (),
    exports_since: datetime | None = None,
    since: datetime | None = None,
    progress: ProgressCallback = lambda done, total: None,
) -> VerificationReport:
    """`logs` may be gzipped and in any order. One that is named alone brings its rotated files.

    `state` gives the chains' heads and the keys to trust, beside `keys`; `heads_from` gives only heads.
    `export_files` give other machines' heads, and must be no older than `exports_since`.
    Records from before `since` may be absent. Raises UserError if a file cannot be read.
    """
    heads_directory = state or heads_from
    trusted = {*keys, *(_keys_of(state) if state else ())}
    exports = [read_export(path, trusted) for path in export_files]
    exported = ExportedHeads(exports, timestamp(exports_since) if exports_since else None)
    named = {str(name) for log in map(_real, logs) for name in (log, original(log) if state else log)}
    heads = read_heads(heads_directory) if heads_directory else {}
    # These files may be a copy, taken while gates ran. Unless --state was given, the heads then only confirm
    # where the finished chains end: records and chains that came after the copy are not missed.
    only_ends = not (state or exports) and not any(head.log in named for head in heads.values())
    running = {head.chain for head in heads.values() if head.gate == "running" and only_ends}
    heads = {name: head for name, head in heads.items() if name not in running}
    scan = LogScan()
    files = _read(scan, logs, progress, may_be_gone=any(head.log in named for head in heads.values()))
    if state and scan.segments and not trusted:
        raise UserError(
            f"{escape_terminal(str(state))} holds no seal.pub. Is it the state directory of these gates?"
        )

    cutoff = timestamp(since) if since else None
    later = read_heads(heads_directory) if heads_directory else {}
    later = {name: head for name, head in later.items() if name not in running}
    at_least, at_most = exported.heads | heads, exported.ends | later
    checks = [
        ChainCheck(name, segments, (at_least.get(name), at_most.get(name)), trusted, cutoff)
        for name, segments in scan.segments.items()
    ]
    absent = [head for head in at_least.values() if head.chain not in scan.segments and not only_ends]
    # One state directory may serve several logs, and these files may be copies under other names.
    ours = {head.log for head in heads.values() if head.log in named or head.chain in scan.segments}
    expected = [head for head in absent if head.chain in exported.heads or head.log in ours or not ours]
    missing = [head for head in expected if not (cutoff and head.time < cutoff)]

    chains = [check.summary() for check in checks]
    chains += [ChainSummary(head.chain, "missing", 0, head.seq, 0, None, head.time, None) for head in missing]
    chains.sort(key=lambda chain: chain.first_time or chain.last_time or "")
    findings = _earliest_first(scan, [check.findings for check in checks], files)
    findings += map(_missing, missing)
    retired = sum(check.retired for check in checks) + sum(h.seq for h in {*expected} - {*missing})
    unvouched = sum(check.unvouched for check in checks if not exported.excuses_tail(check.summary()))
    unproved = _unproved(
        chains, exported.heads | later, unvouched, keys_known=bool(trusted), has_heads=not only_ends
    )
    return VerificationReport(
        files,
        chains,
        findings[:MAX_FINDINGS],
        [*unproved, *exported.unproved(chains)],
        list(_notes(chains, scan, retired=retired, elsewhere=len(absent) - len(expected))),
        key_trusted=bool(trusted),
        exports=[ExportSummary(export.file, export.time, len(export.heads)) for export in exports],
    )


def _real(log: Path) -> Path:
    return log if log == STDIN else Path(os.path.realpath(log))


def _keys_of(state: Path) -> set[str]:
    try:
        return keys_of(State(state))
    except OSError as error:
        raise UserError(f"Cannot read {escape_terminal(str(state))}: {error.strerror}.") from None


def _missing(head: ChainHead) -> IntegrityFinding:
    log = "a stream" if head.log == "-" else head.log
    what = f"no file has this chain: {count(head.seq, 'record')} written to {log}, up to {head.time}"
    return IntegrityFinding("missing", f"{what}. {RETIRED_HINT}", head.chain, 1)


def _earliest_first(
    scan: LogScan, by_chain: Iterable[list[IntegrityFinding]], files: Sequence[str]
) -> list[IntegrityFinding]:
    """A chain's findings stay together, in the order of its records."""
    began = dict.fromkeys(files, "~")
    for segments in scan.segments.values():
        for segment in segments:
            began[segment.file] = min(began[segment.file], segment.first.time)
    groups = [*([finding] for finding in scan.findings), *filter(None, by_chain)]
    groups.sort(key=lambda group: (began[group[0].file or ""], group[0].line))
    return [finding for group in groups for finding in group]


def _read(scan: LogScan, logs: Sequence[Path], progress: ProgressCallback, *, may_be_gone: bool) -> list[str]:
    """Gives the names of the files that were read."""
    names: dict[tuple[int, int], str] = {}
    with ExitStack() as stack:
        already_open: dict[Path, BufferedReader | None] = {}
        if len(logs) == 1 and logs[0] != STDIN:
            log = logs[0]
            already_open[log], rotated = open_with_rotated(log, stack)
            # The newest come first, because a gate may still be adding a line to a file just rotated.
            logs = rotated[::-1]
            if already_open[log] or not (may_be_gone or rotated):
                logs = [log, *logs]
        done, total = 0, total_size(logs)
        for path in logs:
            try:
                with already_open.get(path) or _open(path) as file:
                    status = os.fstat(file.fileno())
                    inode = (status.st_dev, status.st_ino)
                    if inode not in names:
                        names[inode] = STDIN_NAME if path == STDIN else str(path)
                        scan.read(names[inode], file, _ticker(file, done, total, progress))
                    done += status.st_size
            except OSError as error:
                raise unreadable(path, error) from None
    return sorted(names.values())


def _ticker(file: BufferedReader, done: int, total: int, progress: ProgressCallback) -> Callable[[], None]:
    return lambda: progress(min(total, done + (file.tell() if file.seekable() else 0)), total)


def _open(path: Path) -> BufferedReader:
    return os.fdopen(os.dup(0), "rb") if path == STDIN else path.open("rb")


def _unproved(
    chains: Sequence[ChainSummary],
    heads: Mapping[str, ChainHead],
    unvouched: int,
    *,
    keys_known: bool,
    has_heads: bool,
) -> Iterator[str]:
    keys = sorted({chain.key for chain in chains if chain.key})
    if keys and not keys_known:
        shown = ", ".join(keys[:3]) + ", ..." * (len(keys) > 3)
        yield (
            f"Who sealed it. The log names {count(len(keys), 'key')} ({shown}), and so could a forger. "
            "Give --key or --state."
        )
    unended = sum(chain.status == "open" for chain in chains)
    if unended:
        yield (
            f"That the end is whole. {count(unended, 'chain')} did not stop: the gate still runs, or was "
            "killed, or the last records were cut off."
            + " Give --state or --heads to tell which."
            * (not has_heads)
        )
    unknown = sum(chain.chain not in heads for chain in chains)
    if not has_heads:
        yield "That no whole chain was removed. Give --state, or --heads (see `exitgate audit heads`)."
    elif unknown:
        yield (
            f"That no whole chain was removed. There is no head for {count(unknown, 'chain')}, as happens "
            "when the state directory is read-only or another gate's, or its export is older than the chain."
        )
    if unvouched:
        yield f"That a gate wrote {count(unvouched, 'record')} after the last seal."


def _notes(chains: Sequence[ChainSummary], scan: LogScan, *, retired: int, elsewhere: int) -> Iterator[str]:
    crashed = sum(chain.status == "crashed" for chain in chains)
    if crashed:
        yield (
            f"{count(crashed, 'gate')} crashed, or could not write a stop record. "
            "The log has all that was written until then."
        )
    place = scan.first_torn
    if place:
        yield (
            f"{count(scan.torn, 'torn line')}, first at {place.file}:{place.line}. "
            "A crash or a full disk leaves such lines. Only the whole records in them count."
        )
    if scan.copied:
        yield f"{count(scan.copied, 'record')} stood in two files, and counted once."
    if retired:
        yield f"{count(retired, 'record')} from before --retired: absent, and taken as retired."
    if elsewhere:
        yield f"The state directory knows {count(elsewhere, 'chain')} in other logs, which were not checked."
