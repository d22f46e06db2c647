"""The page's table: its filters, its search and its pages."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from exitgate.errors import UserError
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.search import search_text, search_words
from exitgate.review.query.summary import summarise
from exitgate.review.web.queries import NARROWINGS, newest
from tests.review.commands import HOSTILE
from tests.review.databases import append, loaded
from tests.review.records import denied, request, response

ALL = RequestFilter()
KEY = {"kind": "aws_key", "place": "body", "fingerprint": "f1f1", "action": "log"}
RECORDS = [
    request("a", path="/V1/x", query_keys=["page"], secrets=["K"], job="j0b", client="Fixer", findings=[KEY]),
    response("a", model="big-1", captured=["LOGIN"]),
    request("b", port=8443, secrets=["K2", 'Ü"\\'], time="2025-03-05T00:00:00.000000Z", policy="5f" * 32),
    response("b", status=502, reason="upstream_error", error="Refused.", removed=["set-cookie"]),
    denied("c", scheme="tcp", host="::1", port=22, path=None, method="CONNECT", detail=HOSTILE),
    denied("d", host="noise.test", quiet=True, operations=["mcp run"], overrides=["PUT"]),
    request("e", host="late.test", scheme="http", port=80, verdict="deny", enforced=False, path="/100%_É"),
    response("e", findings=[KEY | {"fingerprint": "f2f2"}]),
    denied("f", scheme=None, host=None, port=None, path=None, method=None, client=None, reason="bad_request"),
]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with loaded(tmp_path_factory.mktemp("log"), *RECORDS[:3]) as database:
        append(database, *RECORDS[3:])
        yield database


def ids(database, wanted=ALL, **narrowed):
    listing = newest(database, wanted, narrowed, 100)
    assert listing.total == len(listing.rows)
    return "".join(sorted(row["id"] for row in listing.rows))


@pytest.mark.parametrize(
    ("narrowed", "found"),
    [
        ({}, "abcdef"),
        ({"id": "c"}, "c"),
        ({"verdict": "deny"}, "cdef"),
        ({"verdict": "would-deny"}, "e"),
        ({"host": "api.test"}, "ab"),
        ({"host": "api.test", "port": "8443"}, "b"),
        ({"secret": "K"}, "a"),
        ({"secret": 'Ü"\\'}, "b"),
        ({"reason": "upstream_error"}, "b"),
        ({"reason": "host_not_allowed", "quiet": "false"}, "c"),
        ({"quiet": "true"}, "d"),
        ({"job": "j0b", "model": "big-1", "fingerprint": "f1f1", "text": "fixer"}, "a"),
        ({"fingerprint": "f2f2"}, "e"),
        ({"since": "2025-03-05T00:00:00Z"}, "b"),
        ({"until": "2025-03-05T00:00:00Z", "host": "api.test"}, "a"),
    ],
)
def test_filters_combine(database, narrowed, found):
    assert ids(database, **narrowed) == found


def test_quiet_denials_are_counted_when_they_are_left_out(database):
    listing = newest(database, ALL, {"quiet": "false", "verdict": "deny"}, 1)
    assert (listing.total, listing.quiet) == (3, 1)


@pytest.mark.parametrize("name", NARROWINGS)
def test_a_filters_value_stays_text(database, name):
    assert ids(database, **{name: HOSTILE + "x"}) == ""


def test_the_commands_own_filters_hold_too(database):
    assert ids(database, RequestFilter(wanted={"reason": ("upstream_error",)}), text="api.test") == "b"
    assert ids(database, RequestFilter(wanted={"secret": ("K",)}), text="api.test") == "a"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("https://api.test/v1/x", "a"),
        ("https://api.test:443/v1/x", "a"),
        ("https://api.test/V1/x?page=2", "a"),
        (" GET  api.test/v1 ", "a"),
        ("api.test:443", "a"),
        ("api.test:8443", "b"),
        ("[::1]:22", "c"),
        ("j0b big-1 FIXER", "a"),
        ("502", "b"),
        ("%_é", "e"),
        *[(label, "") for label in ("client", "job", "secrets", "fingerprint", "null", "none", '["', "[]")],
    ],
)
def test_search_finds_values_and_no_labels(database, text, found):
    assert ids(database, text=text) == found


def test_a_report_searches_as_the_live_page_does(database):
    rng = random.Random(1)
    haystacks = {row["id"]: search_text(row) for row in newest(database, ALL, {}, 100).rows}
    words = sorted({word for haystack in haystacks.values() for word in haystack.split()})
    pieces = [word[rng.randrange(len(word)) :][: rng.randint(1, 9)] for word in rng.sample(words, 15)]
    for text in [*words, *pieces, *(" ".join(rng.sample(pieces, 2)) for _ in range(5))]:
        expected = [id for id, hay in haystacks.items() if all(word in hay for word in search_words(text))]
        assert ids(database, text=text) == "".join(sorted(expected)), text


def test_pages_reach_every_row_once_while_the_log_grows(tmp_path):
    def at(n):
        return f"2025-03-04T05:06:07.{n // 7:06}Z"

    with loaded(tmp_path, *(request(str(n), time=at(n), seq=n) for n in range(2500))) as database:
        page = newest(database, ALL, {}, 600)
        seen = [row["id"] for row in page.rows]
        while page.older:
            append(database, request(f"new{len(seen)}", time=at(9000)))
            page = newest(database, ALL, {}, 600, before=page.older)
            assert page.newer == len(seen) + page.total - 2500
            seen += [row["id"] for row in page.rows]
        assert seen == [str(n) for n in reversed(range(2500))]
        assert [row["id"] for row in newest(database, ALL, {}, 5, skip=page.total - 1).rows] == ["0"]
        beyond = newest(database, ALL, {}, 5, skip=10**30)
        assert (beyond.rows, beyond.total, beyond.older) == ([], page.total, None)


def test_threads_may_ask_while_the_log_is_taken_in(tmp_path):
    with loaded(tmp_path, denied("first")) as database, ThreadPoolExecutor(3) as pool:
        asked = []
        for n in range(5):
            asked += [pool.submit(ids, database, text="api.test"), pool.submit(summarise, database, ALL, 5)]
            append(database, denied(str(n), path=f"/{n}"))
        assert all(each.result() for each in asked)
        assert ids(database, text="api.test") == "01234first" and not database.repeats
        append(database, denied("first"))
        assert database.repeats


@pytest.mark.parametrize("before", [HOSTILE, "2025-03-04T05:06:07Z", "2025-13-04T05:06:07Z_1_1"])
def test_a_made_up_page_is_an_error(database, before):
    with pytest.raises(UserError, match="no page"):
        newest(database, ALL, {}, 5, before=before)
