"""`${NAME}` in rules, and the `jobs` and `budget` keys."""

import random
from dataclasses import replace

import pytest
import yaml

import exitgate
from exitgate.policy.decide import decide
from exitgate.policy.jobs import as_template, fill, names_in
from exitgate.policy.lint.warnings import warnings
from exitgate.policy.request import parse_request

HOST = "https://h.test"
JOB = "0123456789abcdef"
FIXER = {"services": ["s"], "jobs": {"params": ["a", "b"]}}
PLAIN = {"services": ["s"], "token": {"env": "T"}}


def load(clients=None, tests=(), **service):
    clients = {"fixer": FIXER, "plain": PLAIN} if clients is None else clients
    policy = {"version": 1, "services": {"s": {"hosts": "h.test", **service}}, "tests": list(tests)}
    return exitgate.load_policy(policy | ({"clients": clients} if clients else {}))


def explain(policy, request, client="fixer", **params):
    method, path, *names = request.split()
    return policy.explain(method, HOST + path, *names, client=client, params=params)


def warned(policy):
    return "\n".join(map(str, warnings(policy.model)))


def test_a_template_gives_the_verdict_of_the_rule_with_the_value_written_in():
    rng, seen = random.Random(18), set()
    values = ["app", "App", "a", "pp", "app.wiki", "app.", ".a", "a..b", "2F", "-", "main"]
    parts = [
        "${a}",
        "${b}",
        "${a}${b}",
        ".${a}",
        "${a}.x",
        "*-${b}",
        "${a}*",
        "*",
        "**",
        "x",
        "x%2F${a}",
        "é${a}",
    ]
    twists = ["/..", "/.", "/", ";x", "%2Fx", "2", "/x"]

    def rule():
        path = "/" + "/".join(rng.choices(parts, k=rng.randint(1, 3)))
        return rng.choice([f"GET {path}", f"git-push {path} w/{rng.choice(parts[:7])}", f"mcp {path} ${{b}}"])

    for _ in range(100):
        params = {"a": rng.choice(values), "b": rng.choice(values)}
        rules = {kind: [rule(), rule()] for kind in ("allow", "ask", "deny")[: rng.randint(1, 3)]}
        written = {kind: [fill(text, params) for text in texts] for kind, texts in rules.items()}
        templated, literal = load(**rules), load(**written)
        for text in (text for texts in rules.values() for text in texts * 3):
            asked = rng.choice([params, params, {"a": rng.choice(values), "b": rng.choice(values)}])
            method, path, *names = fill(text, asked).replace("*", "z").split()
            path = rng.choice([path, path, path.upper(), path + rng.choice(twists), path.replace("a", "%61")])
            request = parse_request(method, " ".join([HOST + path, *names]))
            request = replace(request, client="fixer", params=tuple(params.items()))
            ours, theirs = (decide(policy.model, request) for policy in (templated, literal))
            assert (ours.verdict, ours.reason) == (theirs.verdict, theirs.reason), (rules, params, request)
            seen.add((ours.verdict, ours.reason))
    assert len(seen) >= 4


@pytest.mark.parametrize(
    ("rule", "value", "request_", "verdict"),
    [
        ("GET /acme/${a}/**", "app", "GET /acme/app/x", "allow"),
        ("GET /acme/${a}/**", "app", "GET /acme/app2/x", "deny"),
        ("GET /acme/${a}/**", "app", "GET /acme/app/../web/x", "deny"),
        ("GET /acme/${a}/**", "app", "GET /acme/${a}/x", "deny"),
        ("GET /acme/${a}", "a.p", "GET /acme/app", "deny"),
        ("GET /$%7Ba%7D", "app", "GET /app", "deny"),
        ("git-fetch /acme/${a}.git", "app", "git-fetch /acme/app", "allow"),
        ("git-fetch /acme/${a}", "app", "git-fetch /acme/app.git", "allow"),
        ("git-fetch /acme/${a}", "app", "git-fetch /acme/app.wiki.git", "deny"),
        ("git-fetch /acme/${a}", "app.git", "git-fetch /acme/app.git", "deny"),
        ("git-fetch /acme/.${a}", "git", "git-fetch /acme/.git", "deny"),
        ("git-push /r agent/${job}", "x", f"git-push /r agent/{JOB}", "allow"),
        ("git-push /r agent/${job}", "x", f"git-push /r delete:agent/{JOB}", "deny"),
        ("git-push /r agent/${job}", "x", "git-push /r agent/${job}", "deny"),
        ("git-push /r ${a}/*", "refs", "git-push /r main", "deny"),
        ("mcp /mcp ${a}:*", "method", "mcp /mcp method:resources/read", "deny"),
        ("graphql-query /g ${a}", "viewer", "graphql-query /g viewer", "allow"),
    ],
)
def test_a_value_is_only_text(rule, value, request_, verdict):
    assert explain(load(allow=rule), request_, a=value).verdict == verdict


def test_a_deny_holds_for_a_repository_however_its_value_is_spelled():
    policy = load(allow="git-fetch /**", deny="git-fetch /acme/${a}")
    verdicts = [explain(policy, "git-fetch /acme/app", a=a).verdict for a in ("APP", "app.git", "web")]
    assert verdicts == ["deny", "deny", "allow"]


def test_without_the_param_an_allow_matches_nothing_and_a_restriction_any_value():
    policy = load(allow=["/own/${a}", "/x/**"], ask="/x/ask/${a}", deny="/x/no/${a}${b}")
    paths = ["/own/v", "/own/*", "/x/ask/v", "/x/no/v", "/x/no/v/deeper"]
    verdicts = [explain(policy, f"GET {path}", "plain").verdict for path in paths]
    assert verdicts == ["deny", "deny", "ask", "deny", "allow"]
    policy = load(allow="git-push /r", deny="git-push /r agent/${job}")
    assert [explain(policy, f"git-push /r {ref}", "plain").verdict for ref in ("agent/x", "x")] == [
        "deny",
        "allow",
    ]


def test_quiet_takes_templates():
    policy = load(allow="/x", quiet="/t/${a}")
    assert [explain(policy, "GET /t/app", a=a).details["quiet"] for a in ("app", "web")] == [True, False]
    assert not explain(policy, "GET /t/app", "plain").details["quiet"]


def test_in_a_policy_with_no_jobs_a_name_means_itself():
    policy = load({}, allow=["mcp /mcp ${a} ${", "git-push /r"], deny="git-push /r ${a}")
    requests = ["mcp /mcp ${a}", "mcp /mcp ${", "git-push /r main", "git-push /r ${a}"]
    assert [explain(policy, each, None).verdict for each in requests] == ["allow", "allow", "allow", "deny"]
    assert "is plain text" in warned(policy)


@pytest.mark.parametrize(
    ("service", "error"),
    [
        ({"deny": "/a/${a"}, "a param is written"),
        ({"deny": "git-push /r ${a.b}"}, "a param is written"),
        ({"deny": "${a} /x"}, "not in a method"),
        ({"deny": "/%2${a}"}, "part of an escape"),
        ({"deny": "/**${a}"}, "whole segments"),
        ({"hosts": "${a}.test"}, "stands only in rules"),
        ({"connect_to": "${a}.test:1"}, "stands only in rules"),
    ],
)
def test_a_template_out_of_place_is_an_error(service, error):
    with pytest.raises(exitgate.PolicyError, match=error):
        load(**service)


@pytest.mark.parametrize(
    ("jobs", "error"),
    [
        (None, "for the defaults"),
        ({"params": ["job"]}, "which is its id"),
        ({"params": ["a", "a"]}, "twice"),
        ({"params": "a, b"}, "a param's name"),
        ({"params": [f"p{n}" for n in range(33)]}, "at most 32"),
        ({"budget": {}}, "limits nothing"),
        ({"budget": {"requests": "5,000"}}, "digits alone"),
        ({"budget": {"requests": 10**12}}, "1 to 9 digits"),
        ({"max_ttl": 0}, "write a time"),
    ],
)
def test_bad_job_settings_are_errors(jobs, error):
    with pytest.raises(exitgate.PolicyError, match=error):
        load({"c": {"services": "s", "jobs": jobs}})


def test_empty_jobs_have_the_defaults_and_a_budget_may_be_zero():
    client = {"services": "s", "jobs": {}, "budget": {"requests": 0, "per": "day"}}
    loaded = load({"c": client}).model.clients["c"]
    assert (loaded.jobs.max_ttl, loaded.budget.requests) == (3600, 0)


def test_explain_and_tests_check_params():
    policy = load(allow="/${a}")
    assert "without the param a" in explain(policy, "GET /x").why
    for client, params in [("fixer", {"c": "x"}), ("fixer", {"a": ".."}), ("plain", {"a": "x"})]:
        with pytest.raises(exitgate.errors.UserError, match=r"[Pp]aram"):
            explain(policy, "GET /x", client, **params)
        with pytest.raises(exitgate.PolicyError, match=r"[Pp]aram"):
            load(tests=[{"request": f"GET {HOST}/x", "expect": "deny", "client": client, "params": params}])
    test = {"request": f"GET {HOST}/x", "expect": "deny", "client": "fixer"}
    assert "add `params: {a: VALUE}`" in warned(load(allow="/${a}", tests=[test]))


def test_a_fix_names_the_params():
    policy = load(allow="git-push /x")
    fix = explain(policy, f"git-push /acme/app.git agent/run-{JOB}", a="app").details["policy_lines"]
    assert '"git-push /acme/${a} agent/run-${job}"' in fix
    assert '"GET /apps/${a}"' in explain(policy, "GET /apps/app", a="app").details["policy_lines"]
    assert as_template("/x/x", (("a", "x"), ("b", "x"))) == "/x/x"
    assert names_in("${a}/${b}/${a}") == ["a", "b"]
    assert fill("${a}", {}) is None


def test_warnings_understand_templates():
    assert warned(load(allow="/acme/*", deny="/acme/${a}")) == ""
    assert "can never apply" in warned(load(allow="/acme/${a}", deny="/acme/*"))
    assert "can never apply" in warned(load(allow="/acme/${a}", deny="/acme/${a}"))
    assert "matches nothing" in warned(load(allow="/${repo}"))
    assert "matches any value" in warned(load(allow="all", deny="/${repo}"))


@pytest.mark.parametrize("limit", [{"rate": "100/min"}, {"max_upload": "1MB"}, {"rate": "1/day"}])
def test_the_budgets_that_a_warning_suggests_end_it(limit):
    [warning] = warnings(load(allow="all", **limit).model)
    lines = yaml.safe_load("\n".join(warning.details))["clients"]
    clients = {"fixer": FIXER | lines["fixer"], "plain": PLAIN | lines["plain"]}
    assert warned(load(clients, allow="all", **limit)) == ""
    assert warned(load({"plain": PLAIN}, allow="all", **limit)) == ""


def test_other_credentials_are_for_the_jobs_own_paths():
    service = {"hosts": "h.test", "allow": "all", "secrets": "S", "other_credentials": "/lfs/${a}/**"}
    parts = {"secrets": {"S": {"env": "S"}}, "services": {"s": service}, "clients": {"fixer": FIXER}}
    policy = exitgate.load_policy({"version": 1, **parts})
    found = [explain(policy, "GET /lfs/app/1", a=a).details["other_credentials"] for a in ("app", "web")]
    assert found == [True, False]


def test_a_rate_is_shared_by_the_clients_of_every_service_on_its_hosts():
    services = {
        "s": {"hosts": ["h.test", "10.1.0.0/24:443", "a-*.h.test"], "allow": "all"},
        "limit": {"hosts": "h.test", "rate": "9/s"},
    }
    policy = exitgate.load_policy({"version": 1, "services": services, "clients": {"fixer": FIXER}})
    assert "'limit' has one `rate` for all" in warned(policy)
