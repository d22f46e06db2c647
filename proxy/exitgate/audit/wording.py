"""A verification's report as lines for a person. They quote the log, so make them inert before printing."""

from collections import Counter
from collections.abc import Iterator

from exitgate.audit.findings import Finding, Report
from exitgate.terminal import count

_SHOWN = 10
_STATUS = {"intact": "stopped", "open": "without a stop"}


def lines(report: Report) -> Iterator[str]:
    yield headline(report)
    yield from (f"  {_finding(finding)}" for finding in report.findings[:_SHOWN])
    if len(report.findings) > _SHOWN:
        yield "  There are more: see --json."
    statuses = Counter(_STATUS.get(chain.status, chain.status) for chain in report.chains)
    chains = count(len(report.chains), "chain")
    if statuses:
        chains += f" ({', '.join(f'{number:,} {status}' for status, number in statuses.items())})"
    files = report.files[0] if len(report.files) == 1 else count(len(report.files), "file")
    yield f"Read {count(report.records, 'record')} of {chains} in {files}."
    if report.intact and report.records:
        proved = "Proved" if report.key_trusted else "Proved, if the key is the gate's"
        yield f"{proved}: no record up to a chain's last seal was edited, removed, reordered or added."
        if not report.unproved:
            yield "Proved: the seals are by a trusted key, no end was cut off, and no chain is missing."
    if report.intact:
        yield from (f"Not proved: {text[0].lower()}{text[1:]}" for text in report.unproved)
    yield from (f"Note: {note}" for note in report.notes)


def headline(report: Report) -> str:
    if not report.intact:
        return "The log is NOT intact."
    if not report.records:
        return "The log holds no records."
    if any(chain.status == "open" for chain in report.chains):
        return "No tampering found, but the log's end is not proved."
    return "The log is intact, as far as could be checked." if report.unproved else "The log is intact."


def _finding(finding: Finding) -> str:
    place = f"{finding.file}:{finding.line}: " if finding.file else ""
    chain = f" (chain {finding.chain}, seq {finding.seq})" if finding.chain else ""
    return f"{place}{finding.kind}{chain}: {finding.message}."
