"""Whatever suggestions a user merges into their policy, it still loads, and no tunnel goes round HTTP."""

import copy
import random
import time
from contextlib import suppress
from dataclasses import replace

import pytest
import yaml

from exitgate.credentials.refusals import misplaced
from exitgate.explain.outcome import DryRun
from exitgate.gate.verdicts import enforce
from exitgate.policy.advice import needs_policy
from exitgate.policy.decide import decide, is_tcp
from exitgate.policy.loader import PolicyError, load_policy
from exitgate.policy.request import parse_request
from exitgate.policy.secrets import SecretLocation
from exitgate.policy.wording import NEEDS_POLICY
from exitgate.reasons import Refusal
from exitgate.review.query.suggestions import suggest_rules
from tests.review.commands import audit, objects, text
from tests.review.records import denied
from tests.review.records import request as allowed
from tests.review.test_learn import LearnedRules

HOSTS = ["db.a.test", "db.a.test", "db-a.test", "10.1.0.1"]
PATTERNS = [*HOSTS, "*.a.test", "d*.a.test", "*", "10.1.0.0/16"]
PORTS = [443, 443, 5432, 8443]
CLIENTS = ["one", "two"]


def load(document):
    uses_secret = any("secrets" in service for service in document["services"].values())
    return load_policy(
        {"version": 1, **document, **({"secrets": {"K": {"env": "K"}}} if uses_secret else {})}
    )


def some_service(rng):
    service = {"hosts": [f"{rng.choice(PATTERNS)}:{rng.choice(PORTS)}" for _ in range(rng.choice([1, 1, 2]))]}
    rules = [{"allow": ["GET /ok"]}] * 3 + [{"ask": ["/ask"]}, {"deny": ["/no"]}, {}]
    if rng.random() < 0.25:
        service["tcp"] = True
    else:
        service |= rng.choice(rules) | rng.choice([{}, {}, {"secrets": ["K"]}])
    return service | rng.choice([{}, {}, {"private": ["10.0.0.0/8"]}, {"expires": "2020-01-01"}])


def some_policy(rng):
    while True:
        document = {"services": {f"s{n}": some_service(rng) for n in range(rng.randrange(6))}}
        if document["services"] and rng.random() < 0.5:
            names = list(document["services"])
            document["clients"] = {
                name: {"token": {"env": name}, "services": rng.sample(names, rng.randint(1, len(names)))}
                for name in CLIENTS
            }
        with suppress(PolicyError):
            return copy.deepcopy(document), load(document)


def requests_under(policy):
    forms = ("GET https://{}/ok", "POST https://{}/x", "GET http://{}/y", "CONNECT {}")
    places = [f"{host}:{port}" for host in dict.fromkeys(HOSTS) for port in dict.fromkeys(PORTS)]
    return [
        replace(parse_request(*form.format(place).split()), client=client, time=time.time())
        for place in places
        for form in forms
        for client in policy.clients or [None]
    ]


def record_of(request, **fields):
    place = {"scheme": request.target.scheme, "host": request.target.host, "port": request.target.port}
    return denied(method=request.method, path=request.path, client=request.client, **place, **fields)


def merged(old, new):
    if isinstance(old, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return list(dict.fromkeys(old + new)) if isinstance(old, list) else new


def paste(document, suggestions):
    for lines in filter(None, suggestions):
        for _, section in yaml.compose(lines, yaml.CSafeLoader).value:
            names = [key.value for key, _ in section.value]
            assert len(names) == len(set(names)), lines
        document = merged(document, yaml.load(lines, yaml.CBaseLoader))
    return load(document)


def assert_no_new_way_round(before, after, requests):
    for request in requests:
        host, port = request.target.host, request.target.port
        timeless = replace(request, time=None)
        opened = decide(before, timeless).reason and not decide(after, timeless).reason
        if request.target.scheme == "tcp" and opened:
            assert all(b.service.tcp for b in after.bindings(host) if b.entry.port == port), request


def from_summary(policy, requests):
    groups = {}
    for request in requests:
        decision = decide(policy, request)
        example = record_of(request, reason=decision.reason, operations=[], clients=[request.client])
        key = request.target, decision.reason, decision.service and decision.service.name
        groups.setdefault(key, []).append(example)
    return suggest_rules(groups.values(), policy, (), with_agents=False)


@pytest.mark.parametrize("source", ["denials", "summary"])
def test_all_suggestions_load_together(source):
    for seed in range(60):
        document, policy = some_policy(random.Random(seed))
        requests = requests_under(policy)
        if source == "summary":
            suggestions = from_summary(policy, requests)
        else:
            suggestions = [DryRun(policy).outcome(request).fix for request in requests]
        after = paste(document, suggestions)
        assert_no_new_way_round(policy, after, requests)
        places = {(request.target.host, request.target.port) for request in requests}
        assert all(is_tcp(after, *place) for place in places if is_tcp(policy, *place)), seed


def as_logged(policy, request):
    """The record of a denial, by the gate's own functions. None if the request is not denied."""
    decision = decide(policy, request)
    try:
        return enforce(policy, request, decision, report_only=False)
    except Refusal as refusal:
        mark = f" {NEEDS_POLICY}" if needs_policy(request, decision, refusal) else ""
        said = {"reason": refusal.reason, "detail": refusal.why + mark}
    service = decision.service and decision.service.name
    return record_of(
        request, **said, service=service, operations=[], clients=[request.client], overtaken=False
    )


def test_lines_made_without_the_policy_load_and_open_only_what_was_denied():
    given = withheld = 0
    for seed in range(60):
        rng = random.Random(seed)
        document, policy = some_policy(rng)
        if rng.random() < 0.2 and not policy.clients:  # Named as a new service would be.
            document["services"]["db-a-test"] = {"hosts": ["elsewhere.test"], "allow": ["GET /own"]}
            policy = load(document)
        requests = requests_under(policy)
        records = {request: as_logged(policy, request) for request in rng.sample(requests, 12)}
        records = {request: record for request, record in records.items() if record}
        known = [record["service"] for record in records.values()]
        lines = suggest_rules([[record] for record in records.values()], None, known, with_agents=False)
        after = paste(document, lines)
        wanted = {request for request, own in zip(records, lines, strict=True) if own}
        given, withheld = given + len(wanted), withheld + lines.count(None)
        elsewhere = [replace(r, target=replace(r.target, host="elsewhere.test")) for r in wanted]
        for request in [*wanted, *elsewhere, *rng.sample(requests, 20)]:
            was, now = decide(policy, request), decide(after, request)
            if request in wanted:
                assert not now.reason and not was.details.expired, (seed, request)
            else:
                assert (now.verdict, now.secrets) == (was.verdict, was.secrets), (seed, request)
                assert now.reason or now.route == was.route, (seed, request)
        assert_no_new_way_round(policy, after, wanted)
    assert given > 50 and withheld > 50


def test_a_real_gates_log_tells_where_the_policy_is_needed(start_gate):
    services = {
        "one": {"hosts": ["one.test"], "allow": ["GET /ok"]},
        "two": {"hosts": ["two.test", "second.test"], "allow": ["GET /ok"]},
        "old": {"hosts": ["old.test"], "allow": "all", "expires": "2020-01-01"},
        "raw": {"hosts": ["raw.test:8443"], "tcp": True, "expires": "2020-01-01"},
    }
    gate = start_gate(services, {})
    for host in ("new", "one", "two", "old"):
        assert gate.curl(f"https://{host}.test/x").status == 403
    assert gate.curl("http://raw.test:8443/x").status == 403
    flags = ("--state", gate.state.directory)
    [found] = objects("summary", *flags)
    assert {d["host"] for d in found["denials"] if d["allow_with"]} == {"new.test", "one.test"}
    assert audit("summary", *flags).stdout.count("Give the policy with -p FILE.") == 3
    [found] = objects("summary", *flags, "-p", gate.policy_file)
    assert {d["host"] for d in found["denials"] if not d["allow_with"]} == {"raw.test"}
    assert not any(denial["needs_policy"] for denial in found["denials"])


@pytest.mark.parametrize(
    "records",
    [
        [denied(client="one")],
        [denied(service="old", detail="The service 'old' expired on 2020-01-01, and allows nothing now.")],
        [denied(reason="request_not_allowed", service="old", detail="The service 'old' expired.")],
        [denied(detail="No service in the policy allows api.test over https on port 443. It is listed only")],
        [denied(), allowed("2", service="added", time="2025-03-05T00:00:00.000000Z")],
    ],
)
def test_an_earlier_releases_log_gets_no_lines_where_it_shows_a_doubt(records):
    [found] = objects("summary", "-", input=text(*records))
    assert [(denial["allow_with"], denial["needs_policy"]) for denial in found["denials"]] == [(None, True)]


def test_learn_always_gives_a_policy(tmp_path):
    for seed in (*range(30), 238):  # 238: the host's own service is another client's.
        rng = random.Random(seed)
        document, policy = some_policy(rng)
        requests = rng.sample(requests_under(policy), 20)
        source = yaml.safe_dump({"version": 1, **document})
        source += "secrets: {K: {env: K}}\n" * bool(policy.secrets)
        learnt = LearnedRules(tmp_path, [record_of(request, enforced=False) for request in requests], source)
        assert learnt.status == 0, (seed, learnt.said)
        assert_no_new_way_round(policy, learnt.policy, requests)


@pytest.mark.parametrize(("port", "offered"), [(443, "GET"), (8443, "GET"), (5432, "CONNECT")])
def test_one_protocol_gets_lines_and_the_other_words(port, offered):
    texts = {"GET": f"https://db.test:{port}/x", "CONNECT": f"db.test:{port}"}
    outcomes = {m: DryRun(load_policy(None)).outcome(parse_request(m, url)) for m, url in texts.items()}
    after = paste({"services": {}}, [outcome.fix for outcome in outcomes.values()])
    assert decide(after, outcomes.pop(offered).request).verdict == "allow"
    [other] = outcomes.values()
    assert other.fix == "" and f"'db.test:{port}' in a service with `tcp: true`" in other.why


def test_each_origin_gets_a_service_of_its_own():
    long = "a" * 60
    origins = ["a.b.test", "a-b.test", "a.b.test:8443", "-a.test", f"x.{long}.test", f"y.{long}.test"]
    urls = ["http://a.b.test", *(f"https://{origin}" for origin in origins)]
    lines = [DryRun(load_policy(None)).outcome(parse_request("GET", url)).fix for url in urls]
    assert len(paste({"services": {}}, lines).services) == len(urls)


@pytest.mark.parametrize(
    ("header", "offered"), [("x-note", True), ("accept-encoding", False), ("x-forwarded-host", False)]
)
def test_a_place_is_suggested_only_if_a_policy_can_name_it(header, offered):
    service = {"hosts": ["a.test"], "allow": "all", "secrets": ["K"]}
    document = {
        "version": 1,
        "secrets": {"K": {"env": "K", "in": ["query:a[b]"]}},
        "services": {"a": service},
    }
    lines = misplaced(load_policy(document).secrets["K"], SecretLocation("header", header)).fix
    after = load_policy(merged(document, yaml.safe_load(lines) or {}))
    assert (len(after.secrets["K"].places), after.flaws) == (1 + offered, ())


@pytest.mark.parametrize("asked", ["CONNECT db.test:15432", "GET https://db.test:15432/x"])
def test_any_other_port_is_offered_what_was_asked_for(asked):
    outcome = DryRun(load_policy(None)).outcome(parse_request(*asked.split()))
    assert decide(paste({"services": {}}, [outcome.fix]), outcome.request).verdict == "allow"


def test_a_detail_that_is_cut_still_says_that_the_policy_is_needed(start_gate, origin):
    shared = origin.service("api.test", allow="GET /ok/**") | {"hosts": ["api.test", "else.test"]}
    gate = start_gate({"api": shared})
    # The sentence quotes a reading of the path, in which each of these takes three characters.
    assert gate.curl("--path-as-is", "https://api.test/ok/..;/" + "!" * 1500).status == 403
    detail = gate.records()[-1]["detail"]
    assert len(detail) == 4096 and detail.endswith(NEEDS_POLICY)
