"""Which jobs are under review: `--job` and `--label`, for a stream of records and as SQL.

A request names only its job's id. The labels are in a `job` record, which may be far older than the request,
stand in the log several times, or be missing.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from tempfile import TemporaryFile
from typing import Self

from exitgate.audit.blocks import LineBlock
from exitgate.audit.logs import LogFiles
from exitgate.audit.reader import LogReader
from exitgate.audit.records import Record, expects_response
from exitgate.errors import UserError
from exitgate.jobs.job import ID
from exitgate.review.wording import word

LAST = "last"
_CANDIDATES_SHOWN = 5
_JOB_FIELD = re.compile(rb'"job"\s*:\s*"[^"]*"')

type JobStarts = Mapping[str, str | None]
"""Each job of a log, and when it started. That is None if it has no `job` record."""


@dataclass(frozen=True, slots=True)
class JobFilter:
    """A job must be one of `ids`, if there are any, and have each label with one of its values."""

    ids: tuple[str, ...] = ()
    """As they were typed, until `resolved` has made them whole."""
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.ids or self.labels)

    def resolved(self, starts: JobStarts, waiting: Callable[[str], object] | None = None) -> Self:
        """Raises UserError. With `waiting`, which is told of it, a whole id may be yet to come."""
        ids = []
        for typed in self.ids:
            if waiting and typed not in starts and re.fullmatch(ID, typed):
                waiting(f"The job {typed} is not in the log yet.")
                ids.append(typed)
            else:
                ids.append(_last(starts) if typed == LAST else _whole_id(typed, starts))
        return replace(self, ids=tuple(dict.fromkeys(ids)))

    def has_labels(self, labels: object) -> bool:
        return isinstance(labels, dict) and all(labels.get(name) in self.labels[name] for name in self.labels)

    def sql(self) -> tuple[str, dict[str, object]]:
        """A condition on any view with the column `job`, and its parameters."""
        conditions = ["true"]
        parameters: dict[str, object] = {}
        if self.ids:
            conditions.append("list_contains($job, job)")
            parameters["job"] = list(self.ids)
        for n, (name, values) in enumerate(self.labels.items()):
            labelled = f"event = 'job' AND list_contains($values_{n}, labels[$label_{n}])"
            conditions.append(f"job IN (SELECT job FROM records WHERE {labelled})")
            parameters |= {f"label_{n}": name, f"values_{n}": list(values)}
        return " AND ".join(conditions), parameters

    def describe(self) -> Iterator[str]:
        if self.ids:
            yield f"job {' or '.join(map(word, self.ids))}"
        for name, values in self.labels.items():
            yield f"label {' or '.join(word(f'{name}={value}') for value in values)}"


def _last(starts: JobStarts) -> str:
    known = [(started, job) for job, started in starts.items() if started]
    if not known:
        raise UserError("The log has no `job` record, so --job last names no job.")
    return max(known)[1]


def _whole_id(typed: str, starts: JobStarts) -> str:
    found = [typed] if typed in starts else sorted(job for job in starts if job.startswith(typed))
    if not found:
        raise UserError(
            f'The log has no job {word(typed)}. `exitgate audit sql "FROM jobs"` lists those that it has.'
        )
    if len(found) > 1:
        some = ", ".join(map(word, found[:_CANDIDATES_SHOWN])) + ", ..." * (len(found) > _CANDIDATES_SHOWN)
        raise UserError(f"The ids of {len(found):,} jobs start with {word(typed)}: {some}. Give more of it.")
    return found[0]


class JobRecords:
    """A log's records, without the requests and responses of jobs that were not chosen.

    Like its reader, it gives what is new each time that it is iterated.
    """

    def __init__(
        self, reader: LogReader, wanted: JobFilter, waiting: Callable[[str], object] | None = None
    ) -> None:
        """Raises UserError for a job that is not in the log. `waiting` is as in `JobFilter.resolved`."""
        self._starts: dict[str, str | None] = {}
        self._labelled: set[str] = set()
        self._open: Counter[str] = Counter()
        self._wanted = wanted
        self._records: Iterable[Record] = reader
        if not wanted:
            return
        if reader.logs.can_be_read_again():
            for record in _mentions_of_jobs(reader.logs.from_the_start()):
                self._note(record)
        else:
            self._records = self._spooled(reader)
        self._wanted = wanted.resolved(self._starts, waiting)

    def __iter__(self) -> Iterator[Record]:
        return filter(self._keeps, self._records) if self._wanted else iter(self._records)

    def _keeps(self, record: Record) -> bool:
        self._note(record)
        key = f"{record.get('chain')} {record.get('id')}"
        if record["event"] == "request":
            chosen = self._chooses(record.get("job"))
            if chosen and expects_response(record):
                self._open[key] += 1
            return chosen
        if record["event"] == "response":
            if key not in self._open:
                return False
            self._open[key] -= 1
            if not self._open[key]:
                del self._open[key]
        return True

    def _chooses(self, job: object) -> bool:
        ids, labels = self._wanted.ids, self._wanted.labels
        return isinstance(job, str) and (not ids or job in ids) and (not labels or job in self._labelled)

    def _note(self, record: Record) -> None:
        job, started = record.get("job"), record.get("started")
        if not isinstance(job, str):
            return
        self._starts.setdefault(job, None)
        if record["event"] == "job":
            if isinstance(started, str):
                self._starts[job] = started
            if self._wanted.has_labels(record.get("labels")):
                self._labelled.add(job)

    def _spooled(self, reader: LogReader) -> Iterator[Record]:
        """Reads a pipe to its end now, and keeps its records in a file that has no name."""
        try:
            spool = TemporaryFile("w+")  # noqa: SIM115
            for record in reader:
                self._note(record)
                print(json.dumps(record), file=spool)
            spool.seek(0)
        except OSError as error:
            raise UserError(
                f"Cannot keep the piped log: {error.strerror}. Is there room in $TMPDIR?"
            ) from None

        def again() -> Iterator[Record]:
            with spool:
                yield from map(json.loads, spool)

        return again()


def _mentions_of_jobs(logs: LogFiles) -> Iterator[Record]:
    """Every `job` record, and the first record that names each job. Other lines are not parsed."""
    reader = LogReader(logs, lambda note: None, typed=True)
    seen: set[bytes] = set()
    for block in logs.read():
        for line in block.data.split(b"\n") if b'"job"' in block.data else ():
            mention = _JOB_FIELD.search(line)
            if mention and (mention[0] not in seen or b'"started"' in line):
                for record in reader.records(LineBlock(block.file, block.line, line)):
                    seen.add(mention[0])
                    yield record
