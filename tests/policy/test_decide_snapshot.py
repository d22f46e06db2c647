"""Decisions on seeded random policies and requests, compared with a digest of the released behaviour.

A failure means that some verdict, or a fact behind it, has changed. To see which, run this file as a
script before and after the change, and diff the output. If it is meant, the last line has the digests.
"""

import hashlib
import json
from dataclasses import replace
from random import Random

import pytest

from exitgate.policy.decide import decide, is_tcp
from exitgate.policy.loader import PolicyError, load_policy
from exitgate.policy.operations import Operation
from exitgate.policy.request import parse_request

DIGESTS = [
    "9015df95cf27",
    "4cbf187938ef",
    "728d3b650aab",
    "0b6111b9e442",
    "68f5d13f08d4",
    "b33531bd0160",
    "d84f1cd3a295",
    "ceffa78c2364",
]
SEEDS, POLICIES, REQUESTS = 8, 50, 50
NOW = 1_900_000_000  # In 2030.

NAMES = ["a.test", "a.test", "x.a.test", "*.a.test", "*.test", "*", "10.0.0.1"]
ENTRIES = ["{}", "{}", "{}", "{}", "{}:8443", "http://{}", "{}:443"]
RULES = [
    *(
        "all",
        "all",
        "read",
        "GET /a/**",
        "/a/*",
        "POST,PUT /a/b",
        "/b/**",
        "DELETE /**",
        "GET /a%2fb",
        "WS /a/b",
    ),
    *("/**/b", "OPTIONS *", "git-fetch /r", "git-push /r main", "git-push /r", "mcp /mcp get*", "mcp /mcp"),
    *("graphql-query /graphql", "graphql-mutation /graphql add", "model /v1", "model /v1 web_search"),
]
ROUTES = [{"connect_to": "127.0.0.1:81"}, {"private": ["10.0.0.0/8"]}]
HOSTS = ["a.test", "a.test", "x.a.test", "x.a.test", "y.x.a.test", "b.test", "other.example", "10.0.0.1"]
ORIGINS = [*["https://{}"] * 6, "https://{}:8443", "http://{}", "wss://{}"]
METHODS = ["GET", "GET", "GET", "POST", "PUT", "DELETE", "OPTIONS", "BREW"]
PATHS = [
    *(
        "/",
        "/a/b",
        "/a/b",
        "/a/c",
        "/b/c",
        "/A/B/",
        "/a%2fb",
        "/a/b%2fc",
        "/a/../b/c",
        "/b/..%2fa/b",
        "//a/b",
    ),
    *("/a;x/b", "/%61/b", "/a\\b", "/a/%252e%252e/b", "/a/%2e%2e;/%252f%5c%20//..%3b/%2561%00%3f%23/./b"),
]
OPERATIONS = {
    "/r.git/git-upload-pack": ["git-fetch"],
    "/r/git-receive-pack": [
        f"git-push {ref}" for ref in ("refs/heads/main", "refs/heads/x", "delete:refs/heads/main")
    ],
    "/mcp": ["mcp", "mcp get_one", "mcp drop"],
    "/x/../mcp": ["mcp get_one", "mcp drop"],
    "/graphql": ["graphql-query viewer", "graphql-mutation add", "graphql-mutation drop"],
    "/v1": ["model", "model web_search"],
}


def some(random, choices, most):
    return list(dict.fromkeys(random.choice(choices) for _ in range(random.randint(1, most))))


def random_service(random):
    if random.random() < 0.12:
        port = random.choice([443, 8443])
        hosts = [f"{name}:{port}" for name in some(random, NAMES, 2)]
        service = {"hosts": hosts, "tcp": True, random.choice(["allow", "allow", "ask"]): ["all"]}
    else:
        service = {"hosts": [random.choice(ENTRIES).format(name) for name in some(random, NAMES, 3)]}
        for kind, chance, most in (("allow", 0.8, 4), ("ask", 0.3, 2), ("deny", 0.25, 2)):
            if random.random() < chance:
                service[kind] = some(random, RULES, most)
        if random.random() < 0.4:
            service["secrets"] = some(random, ["KEY", "TOKEN", "OTHER"], 2)
            if random.random() < 0.5:
                header = random.choice(["X-Key", "x-key", "X-Other"])
                service["inject"] = {header: f"{{{service['secrets'][0]}}}"}
            if random.random() < 0.4:
                service["other_credentials"] = some(random, RULES, 2)
    for chance, keys in (
        (0.2, random.choice(ROUTES)),
        (0.2, {"expires": random.choice(["2020-01-01", "2020-01-01", "2099-01-01"])}),
        (0.15, {"encoded_slash": "literal"}),
        (0.15, {"rate": "5/s"}),
        (0.1, {"max_upload": "0"}),
    ):
        if random.random() < chance:
            service |= keys
    return service


def random_policy(random):
    """Draws again until one loads: services may clash over a host's route."""
    while True:
        services = {f"s{random.randrange(100)}": random_service(random) for _ in range(random.randint(1, 6))}
        secrets = {
            name: {"env": name} for service in services.values() for name in service.get("secrets", ())
        }
        mapping = {"version": 1, "secrets": secrets, "services": services}
        if random.random() < 0.4:
            mapping["clients"] = {
                name: {"token": {"env": name.upper()}, "services": some(random, list(services), 4)}
                for name in ("ci", "ops")
            }
        try:
            return load_policy(mapping)
        except PolicyError:
            continue


def random_request(random):
    host, draw = random.choice(HOSTS), random.random()
    origin = random.choice(ORIGINS).format(host)
    if draw < 0.12:
        request = parse_request("CONNECT", f"{host}:{random.choice([443, 8443])}")
    elif draw < 0.4:
        path = random.choice(list(OPERATIONS))
        known = some(random, OPERATIONS[path], 3) if random.random() < 0.7 else []
        request = replace(parse_request("POST", origin + path), operations=tuple(map(Operation.parse, known)))
    elif draw < 0.43:
        request = replace(parse_request("OPTIONS", origin), path=random.choice(["*", "no-slash"]))
    else:
        request = parse_request(random.choice(METHODS), origin + random.choice(PATHS))
    return replace(
        request,
        overrides=tuple(some(random, METHODS, 2)) if random.random() < 0.12 else (),
        client=random.choice([*["ci", "ops"] * 8, "stranger", None]),
        time=random.choice([NOW, NOW, NOW, None]),
    )


def facts_of(policy, request):
    decision = decide(policy, request)
    details = decision.details
    return {
        "request": (request.target.authority, request.methods, request.path, request.client),
        "is_tcp": is_tcp(policy, request.target.host, request.target.port),
        "verdict": decision.verdict,
        "reason": decision.reason,
        "service": decision.service and decision.service.name,
        "rules": [(rule.kind, rule.text, rule.line) for rule in decision.rules],
        "route": (decision.route.connect_to, list(map(str, decision.route.private))),
        "secrets": sorted(decision.secrets),
        "guarded": sorted(decision.masked),
        "inject": [(injection.header, injection.template) for injection in decision.inject],
        "guarded_headers": decision.guarded_headers,
        "other_credentials": decision.other_credentials,
        "asked": decision.asked,
        "budgeted": [service.name for service in decision.limited_services],
        "waivable": decision.waivable,
        "unread": sorted(decision.unread),
        "at_issue": list(map(str, decision.at_issue)),
        "denied_outright": decision.denied_outright,
        "refused": details.refused,
        "listed_as": list(map(str, details.listed_as)),
        "expired": [service.name for service in details.expired],
        "foreign": details.foreign,
    }


def cases(seed):
    random = Random(seed)
    policies = (random_policy(random) for _ in range(POLICIES))
    return [facts_of(policy, random_request(random)) for policy in policies for _ in range(REQUESTS)]


def digest(facts):
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_decisions_are_those_that_were_released(seed):
    facts = cases(seed)
    assert digest(facts) == DIGESTS[seed]
    # The cases are varied enough: each reason occurs, and each fact is set at times.
    assert len({case["reason"] or case["verdict"] for case in facts}) == 6
    assert {key for case in facts for key in case if case[key]} == facts[0].keys()


if __name__ == "__main__":
    runs = [cases(seed) for seed in range(SEEDS)]
    print(*(json.dumps(case) for run in runs for case in run), json.dumps(list(map(digest, runs))), sep="\n")
