"""Records in a database, as the page has them."""

from contextlib import closing, contextmanager

from exitgate.audit.logs import LogFiles
from exitgate.audit.reader import LogReader
from exitgate.review.query.database import LogDatabase
from tests.review.commands import text


@contextmanager
def watching(log):
    logs = LogFiles.named([log], must_exist=False, live=True)
    with closing(logs), closing(LogDatabase(LogReader(logs, len, typed=True))) as database:
        database.refresh()
        yield database


def loaded(directory, *records):
    log = directory / "audit.jsonl"
    log.write_text(text(*records))
    return watching(log)


def append(database, *records):
    with database.reader.logs.paths[0].open("a") as file:
        file.write(text(*records))
    assert database.refresh()
