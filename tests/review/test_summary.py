import json

import pytest
import yaml

from exitgate.policy.decide import decide
from exitgate.policy.loader import load_policy
from exitgate.policy.request import parse_request
from tests.review.commands import HOSTILE, audit, objects, text
from tests.review.records import SHARED, denied, request, response
from tests.support.gate import SECRET


def summary(records, *flags):
    return objects("summary", "-", *flags, input=text(*records))[0]


def day(number):
    return {"time": f"2025-03-{number:02}T12:00:00.000000Z"}


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_it_tells_what_a_real_gate_did(gate):
    gate.curl("-H", gate.bearer, "https://api.test/echo")
    gate.curl("--data-binary", "@-", "https://other.test/up", data=b"x" * 5000)
    gate.curl("-H", gate.bearer, "https://other.test/")
    gate.curl("https://paste.test/new")
    gate.wait_for("response", 2)
    flags = ("--state", gate.state.directory, "--since", "1h")
    [found] = objects("summary", *flags)
    assert columns([found["totals"]], "requests", "allowed", "denied") == [(4, 2, 2)]
    assert columns(found["secrets"], "secret", "host", "requests") == [("TOKEN", "api.test", 1)]
    assert columns(found["uploads"], "host", "bytes_sent")[0] == ("other.test", 5000)
    assert columns(found["masked"], "host") == [("api.test",)]
    assert columns(found["denials"], "reason", "host") == [
        ("host_not_allowed", "paste.test"),
        ("secret_not_allowed", "other.test"),
    ]
    printed = audit("summary", *flags).stdout
    assert "TOKEN  api.test  1 request" in printed and 'allow: ["GET /new"]' in printed
    assert "The placeholder of TOKEN is in the header authorization" in printed
    assert SECRET not in printed


def test_the_lines_allow_the_denied_requests_and_no_others(tmp_path):
    records = [denied(path="/a"), denied(path="/*", method="POST"), denied(path='/"]')]
    records += [denied(path="/{TOKEN}"), denied(path="/cut", truncated=True)]
    [group] = summary(records)["denials"]
    (file := tmp_path / "policy.yaml").write_text("version: 1\n" + group["allow_with"])
    asked = ["GET /a", "POST /*", 'GET /"]', "POST /b", "GET /{TOKEN}", "GET /cut"]
    requests = [parse_request(*it.replace(" ", " https://api.test").split()) for it in asked]
    assert [decide(load_policy(file), it).verdict for it in requests] == ["allow"] * 3 + ["deny"] * 3
    assert summary(records[:3], "-p", file)["denials"][0]["now_allowed"] is True
    [group] = summary([denied(path="/b")], "-p", file)["denials"]
    assert group["now_allowed"] is False and "# add to this service" in group["allow_with"]


@pytest.fixture
def shared(tmp_path):
    services = {"git": {"hosts": ["git.test"], "allow": ["GET /"]}}
    clients = {name: {"token": {"env": name}, "services": ["git"]} for name in ("one", "two", "three")}
    (file := tmp_path / "shared.yaml").write_text(
        yaml.safe_dump({"version": 1, "services": services, "clients": clients})
    )
    return "-p", file


def test_the_lines_name_the_service_the_clients_and_the_operations(shared):
    push = {"method": "POST", "path": "/a/b/git-receive-pack", "operations": ["git-push refs/heads/main"]}
    records = [
        denied(client="one"),
        denied(client="two"),
        denied(reason="request_not_allowed", service="git", **push),
    ]
    new = yaml.safe_load(summary(records, *shared)["denials"][0]["allow_with"])
    known = yaml.safe_load(summary(records)["denials"][1]["allow_with"])
    assert new["clients"] == {"one": {"services": ["api-test"]}, "two": {"services": ["api-test"]}}
    assert known == {"services": {"git": {"allow": ["git-push /a/b main"]}}}


@pytest.mark.parametrize("with_policy", [False, True])
def test_every_groups_lines_can_be_pasted_into_one_policy(tmp_path, with_policy):
    (file := tmp_path / "policy.yaml").write_text(
        "version: 1\nservices:\n  a-b-test-2: {hosts: [c.test], allow: read}\n"
    )
    records = [
        denied(host="a.b.test", path="/1"),
        denied(host="a.b.test", path="/2", port=8443),
        denied(host="a-b.test", path="/3"),
    ]
    groups = summary(records, *["-p", file] * with_policy)["denials"]
    kept = file.read_text() if with_policy else "version: 1\nservices:\n"
    file.write_text(kept + "".join(group["allow_with"].removeprefix("services:\n") for group in groups))
    for number, origin in enumerate(("a.b.test", "a.b.test:8443", "a-b.test"), 1):
        requests = {n: parse_request("GET", f"https://{origin}/{n}") for n in (1, 2, 3)}
        assert [n for n, it in requests.items() if decide(load_policy(file), it).verdict == "allow"] == [
            number
        ]


@pytest.mark.parametrize("with_policy", [False, True])
def test_a_profiles_service_is_extended_and_not_replaced(tmp_path, with_policy):
    (file := tmp_path / "policy.yaml").write_text("version: 1\n")
    start = {"event": "start", "version": "1", "pid": 1, "policy": "p", "report_only": False, "listen": []}
    start |= {"state": "/s", "key": "k", "sig": "s", "profile": "/claude.yaml"}
    records = [SHARED | start, denied(path="/more", reason="request_not_allowed", service="claude-api")]
    [group] = summary(records, *["-p", file] * with_policy)["denials"]
    assert yaml.safe_load(group["allow_with"]) == {"extend": {"claude-api": {"allow": ["GET /more"]}}}
    [group] = summary(records[1:])["denials"]
    assert list(yaml.safe_load(group["allow_with"])) == ["services"]


def test_a_new_service_is_not_named_like_one_in_the_log():
    [group] = summary([request(service="api-test"), denied("2")])["denials"]
    assert list(yaml.safe_load(group["allow_with"])["services"]) == ["api-test-2"]


def test_no_client_is_given_what_only_another_asked_for(shared):
    asked = {"one": "/public", "two": "/admin", "three": "/public"}
    [group] = summary([denied(client=client, path=path) for client, path in asked.items()], *shared)[
        "denials"
    ]
    lines = yaml.safe_load(group["allow_with"])
    assert len(lines["services"]) == 2
    for client, path in asked.items():
        [name] = lines["clients"][client]["services"]
        assert lines["services"][name]["allow"] == [f"GET {path}"]


def test_a_host_is_new_only_if_no_earlier_record_has_it():
    records = [request(**day(1)), request("2", **day(5)), denied("3", host="new.test", **day(5))]
    found = summary(records, "--since", "2025-03-04")
    assert columns(found["new_hosts"], "host", "denied") == [("new.test", 1)]


def test_approvals_and_policy_changes():
    start = SHARED | {"event": "start", "policy": "aaa"}
    records = [
        *(start | day(1), start | day(2), start | day(3) | {"policy": "bbb"}),
        start
        | day(4)
        | {"event": "policy", "outcome": "rejected", "policy": "bbb", "error": "line 3:\n a tab"},
        SHARED
        | {"event": "approval", "id": "1", "outcome": "approved", "by": "ops", "via": "ui", "seconds": 600},
        request(method="PUT", path="/merge"),
    ]
    assert audit("summary", "-", input=text(*records)).stdout.splitlines()[-6:] == [
        "Approvals",
        "  2025-03-04T05:06:07Z  approved for 10 min by ops (ui)  PUT https://api.test/merge",
        "",
        "Policy changes",
        "  2025-03-04T12:00:00Z  rejected  kept bbb: line 3: a tab",
        "  2025-03-03T12:00:00Z  started   aaa to bbb",
    ]
    assert summary(records, "--host", "other.test")["approvals"] == []


def test_a_flood_hides_neither_a_rare_reason_nor_a_secret():
    records = [denied(host=f"{n % 20}.test") for n in range(60)] + [denied(reason="foreign_credential")]
    records += [request(str(n), host=f"{n}.test", secrets=["TOKEN"]) for n in range(20)]
    found = summary(records, "--top", "3")
    assert columns(found["denials"], "reason")[-1] == ("foreign_credential",)
    assert (len(found["denials"]), found["left_out"]["denials"], len(found["secrets"])) == (3, 18, 20)


def test_responses_of_different_gates_are_kept_apart():
    records = [request(), request(chain="d", host="d.test"), response(chain="d", bytes_sent=7), response()]
    assert columns(summary(records)["uploads"], "host", "bytes_sent") == [("d.test", 7)]


@pytest.mark.parametrize("value", [HOSTILE, None])
def test_whatever_the_fields_hold_every_line_stays_printable(value):
    names = (
        "client",
        "method",
        "scheme",
        "host",
        "path",
        "service",
        "policy",
        "outcome",
        "by",
        "via",
        "error",
        "detail",
    )
    fields = dict.fromkeys(names, value) | {"secrets": value and [value], "operations": value and [value]}
    records = [request(**fields), response(masked=1, bytes_sent=1), denied("2", **fields)]
    records += [SHARED | fields | {"event": event, "id": "1"} for event in ("approval", "policy")]
    printed = audit("summary", "-", input=text(*records)).stdout
    assert all(line.isprintable() for line in printed.split("\n"))
    assert (r"\x1b[2J" in printed) == bool(value)
    assert audit("report", "-", "-o", "-", input=text(*records)).stdout.count("</script>") == 1


def test_repeated_lines_add_to_the_counts_and_do_not_multiply_them():
    approval = SHARED | {"event": "approval", "id": "1", "outcome": "approved"}
    log = text(approval, request(secrets=["TOKEN"]), response(bytes_sent=5)) * 3 + text(request("2"))
    result = audit("summary", "-", "--json", input=log)
    found = json.loads(result.stdout)
    assert columns([found["totals"]], "requests", "bytes_sent") == [(4, 15)]
    assert (found["secrets"][0]["requests"], len(found["uploads"]), len(found["approvals"])) == (3, 3, 3)
    assert "more than once" in result.stderr
    for command in (["show"], ["sql", "FROM requests"]):
        assert sorted(row["bytes_sent"] or 0 for row in objects(*command, "-", input=log)) == [0, 5, 5, 5]


@pytest.mark.parametrize(("requests", "responses"), [(1, 1), (5, 1), (1, 5), (5, 5)])
def test_a_report_warns_of_repeated_lines_and_keeps_to_its_rows(requests, responses):
    log = text(request(path="/again")) * requests + text(response()) * responses
    result = audit("report", "-", "-o", "-", "--rows", "1", input=log)
    repeated = requests + responses > 2
    assert ("more than once" in result.stdout, "more than once" in result.stderr) == (repeated, repeated)
    assert result.stdout.count('<details class="request"') == 1
