import pickle

from exitgate.review import tally as module
from exitgate.review.tally import Tally
from tests.review.records import denied, request, response


def tally(*records):
    result = Tally()
    for record in records:
        result.add(record)
    return result


def test_a_reason_that_does_not_explain_itself_comes_with_its_first_detail():
    tally = Tally()
    for detail in ("a.test resolves to loopback\x1b[2J", "another"):
        tally.add({"event": "request", "verdict": "deny", "reason": "private_address", "detail": detail})
    assert tally.lines()[-1].startswith("private_address: a.test resolves to loopback")
    assert "\x1b" not in tally.lines()[-1]


def test_no_traffic_gives_no_lines():
    assert tally({"event": "start"}, {"event": "stop"}).lines() == []


def test_a_run_is_summed_up():
    assert tally(
        request("1", secrets=["TOKEN"]),
        request("2", secrets=["TOKEN"]),
        response("2", masked=3),
        denied("3", host="evil.test", path="/a"),
        denied("4", host="evil.test", path="/b"),
        denied("5", method="POST", path="/x", reason="secret_not_allowed", secrets=["OTHER"]),
        denied("6", host="new.test", scheme="http", port=81, enforced=False),
        request("7", host="down.test"),
        response("7", status=None, reason="upstream_error"),
    ).lines() == [
        "7 requests, 3 denied, 1 let through by --report-only, 1 failed",
        "denied https://evil.test: host_not_allowed (2 times)",
        "denied POST https://api.test/x: secret_not_allowed",
        "would deny http://new.test:81: host_not_allowed",
        "failed down.test: upstream_error",
        "secret TOKEN used for api.test (2 times)",
        "masked a secret echoed by api.test (3 times)",
    ]


def test_a_flood_neither_grows_the_tally_nor_hides_another_reason(monkeypatch):
    monkeypatch.setattr(module, "MAX_OPEN", 10)
    result, sizes = Tally(), []
    for start in (1000, 2000):
        for number in range(start, start + 1000):
            for _ in range(2):
                result.add(denied(host=f"{number}.test"))
            result.add(request(str(number), host=f"{number}.test", secrets=["TOKEN"]))
        sizes.append(len(pickle.dumps(result)))
    assert sizes[1] < sizes[0] + 100
    result.add(denied(reason="foreign_credential", path="/\x1b[2J" + "x" * 5000))
    lines = result.lines()
    assert lines[0] == "6,001 requests, 4,001 denied"
    assert lines[5].startswith(r"denied GET https://api.test/\x1b[2J")
    assert lines[6].startswith("denied 3,992 more")
    assert lines[7].endswith("other hosts (1,995 times)")
    assert max(map(len, lines)) < 160
