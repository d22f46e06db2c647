"""What fits under a ceiling, and the verdict of the two together. Nothing is sent."""

import random
from dataclasses import replace

import pytest
import yaml
from click.testing import CliRunner

import exitgate
from exitgate.approvals.grants import terms
from exitgate.cli.check import check
from exitgate.policy.agent import find_profile, shipped_directory
from exitgate.policy.decide import decide
from exitgate.policy.loader import load_policy
from exitgate.policy.loader.ceiling import fitted, within
from exitgate.policy.request import parse_request

API = {"hosts": ["api.test"], "allow": "all"}
STRICTNESS = ["allow", "ask", "deny"]


@pytest.fixture
def load(tmp_path):
    """The two are in different directories."""

    def load(team, ceiling, **more):
        for name, policy in (("team", team), ("ceiling", ceiling)):
            (tmp_path / name).mkdir(exist_ok=True)
            (tmp_path / name / f"{name}.yaml").write_text(yaml.safe_dump({"version": 1, **policy}))
        return exitgate.load_policy(
            tmp_path / "team/team.yaml", within=tmp_path / "ceiling/ceiling.yaml", **more
        )

    return load


def with_secret(spec, name="TOKEN", **service):
    return {"secrets": {name: spec}, "services": {"api": API | {"secrets": [name], **service}}}


def test_the_verdict_is_the_stricter_of_the_two():
    rng = random.Random(19)
    rules = ["GET /a/**", "POST /a/b", "/c", "GET /**", "DELETE /**", "git-push /a/b main"]

    def policy():
        services = {}
        for number, host in enumerate(rng.sample(["a.x.test", "b.x.test", "*.x.test"], rng.randint(1, 3))):
            service = {"hosts": [host], "allow": rng.choice(["all", rng.sample(rules, 2)])}
            service |= {kind: [rng.choice(rules)] for kind in ("ask", "deny") if rng.random() < 0.4}
            services[f"s{number}"] = service | ({"secrets": ["TOKEN"]} if not number else {})
        return load_policy({"version": 1, "secrets": {"TOKEN": {"env": "TOKEN"}}, "services": services})

    seen = set()
    for _ in range(40):
        team, ceiling = policy(), policy()
        both = within(team, ceiling)
        for _ in range(25):
            path = rng.choice(["/", "/a/b", "/c", "/a/../c", "/a/b/git-receive-pack"])
            url = f"https://{rng.choice('abc')}.x.test{path}"
            request = parse_request(rng.choice(["GET", "POST", "DELETE"]), url)
            own, upper, joined = (decide(each, request) for each in (team, ceiling, both))
            assert joined.verdict == max(own.verdict, upper.verdict, key=STRICTNESS.index)
            assert joined.secrets <= own.secrets & upper.secrets
            assert not joined.waivable or (own.waivable and upper.verdict == "allow")
            seen.add((own.verdict, upper.verdict))
    assert len(seen) == 9


@pytest.mark.parametrize(
    ("team", "message"),
    [
        (with_secret({"env": "OTHER"}), "has a source that the ceiling does not declare"),
        (with_secret({"file": "token"}), "has a source"),
        (with_secret({"dotenv": "../ceiling/token"}), "has a source"),
        (with_secret({"command": ["true"]}), "has a source"),
        (with_secret({"env": "TOKEN", "or": [{"env": "OTHER"}]}), "has a source"),
        (with_secret({"env": "TOKEN", "in": ["query:q"]}), "may go in query:q"),
        (with_secret({"env": "TOKEN"}, inject={"X-Note": "{TOKEN}"}), "may go in header:x-note"),
        (
            {"services": {"api": API}, "clients": {"ci": {"token": {"env": "TOKEN"}, "services": ["api"]}}},
            "same source as the ceiling's secret TOKEN",
        ),
        (
            with_secret({"env": "TOKEN"}, inject={"Authorization": "Basic made-up-strangers-key:{TOKEN}"}),
            "`inject`",
        ),
        ({"sandbox": {"ro": ["/srv/data/more"]}}, "`sandbox.ro` has /srv/data/more"),
        ({"sandbox": {"rw": ["/srv/data"]}}, "`sandbox.rw`"),
        ({"sandbox": {"home": "/srv/data"}}, "`sandbox.home`"),
        ({"sandbox": {"env": {"EDITOR": None}}}, "`sandbox.env` has EDITOR"),
        ({"sandbox": {"repo": True}}, "`sandbox.repo`"),
        ({"sandbox": {"publish": [3000]}}, "`sandbox.publish`"),
    ],
)
def test_what_the_ceiling_does_not_declare_is_an_error_with_its_line(load, team, message):
    ceiling = with_secret({"env": "TOKEN", "or": [{"file": "token"}]})
    with pytest.raises(exitgate.PolicyError, match=rf"team\.yaml:\d+:\d+: error: .*{message}"):
        load(team, ceiling | {"sandbox": {"ro": ["/srv/data"], "env": {"EDITOR": "vim"}}})


def test_a_command_runs_where_the_ceiling_would_run_it(load, tmp_path):
    policy = with_secret({"command": ["true"]})
    assert load(policy, policy).model.secrets["TOKEN"].source.beside == tmp_path / "ceiling"


def test_the_teams_own_source_is_not_read_once_it_stops_fitting(load):
    policy = with_secret({"command": ["true"]})
    team = load(policy, policy).model.ceiling.team
    tightened, misfits = fitted(team, load_policy({"version": 1, "services": {"api": API}}))
    assert misfits and not hasattr(tightened.secrets["TOKEN"].source, "argv")


def test_an_include_does_not_show_a_file_that_is_no_policy(load, tmp_path):
    (tmp_path / "key").write_text("made-up-key-0123456789: [\n")
    with pytest.raises(exitgate.PolicyError) as error:
        load({"include": ["../key"]}, {})
    assert "made-up" not in str(error.value)


@pytest.mark.parametrize("agent", sorted(file.stem for file in shipped_directory().glob("*.yaml")))
def test_a_profile_fits_a_ceiling_that_includes_it(load, agent):
    with pytest.raises(exitgate.PolicyError):
        load({}, {}, agent=agent)
    assert load({}, {"include": [str(find_profile(agent))]}, agent=agent).model.agent


def test_the_route_is_the_ceilings(load):
    wide = {"services": {"any": {"hosts": ["http://*:80"], "allow": "all"}}}
    for hosts in (["http://10.0.0.0/8"], ["http://10.1.2.3"]):
        team = {"services": {"lan": {"hosts": hosts, "allow": "all"}}}
        refused = load(team, wide).explain("GET", "http://10.1.2.3/")
        assert refused.verdict == "deny" and "ceiling" in refused.why
        assert load(team, team).explain("GET", "http://10.1.2.3/").verdict == "allow"
    team = {"services": {"api": API | {"private": ["10.0.0.0/8"]}}}
    assert (
        load(team, {"services": {"api": API}}).explain("GET", "https://api.test/").details["route"]["private"]
        == []
    )


def test_the_ceilings_clients_protocol_rules_and_expiry_hold(load):
    client = {"token": {"env": "CI"}, "services": ["api", "docs"]}
    services = {"api": API, "docs": {"hosts": ["docs.test"], "allow": "all"}}
    upper = services | {"api": API | {"allow": ["git-push /a/b dev"], "expires": "2999-01-01"}}
    policy = load(
        {"services": services, "clients": {"ci": client}},
        {"services": upper, "clients": {"ci": client | {"services": ["api"]}}},
    )
    assert policy.explain("GET", "https://docs.test/", client="ci").verdict == "deny"
    assert policy.explain("git-push", "https://api.test/a/b", "main", client="ci").verdict == "deny"
    assert policy.explain("git-push", "https://api.test/a/b", "dev", client="ci").verdict == "allow"
    late = replace(parse_request("git-push", "https://api.test/a/b dev"), client="ci", time=1e11)
    assert decide(policy.model, late).details.expired


def test_check_warns_of_what_the_ceiling_makes_useless(load):
    team = with_secret({"env": "TOKEN"}, hosts=["api.test", "docs.test", "else.test"])
    ceiling = with_secret({"env": "TOKEN"})
    ceiling["services"]["docs"] = {"hosts": ["docs.test"], "allow": "read"}
    policy = load(team, ceiling)
    output = CliRunner().invoke(check, ["--within", str(policy.within), str(policy.origin)]).output
    assert "lists else.test, but the ceiling allows nothing there" in output
    assert "lists docs.test, but the ceiling does not let TOKEN go there" in output
    assert "2 warnings" in output


def test_a_job_gives_only_the_secret_that_the_ceiling_names(load):
    fixer = {"clients": {"fixer": {"services": ["api"], "jobs": {"params": ["repo"]}}}}
    ceiling = with_secret({"from_job": True}, allow=["GET /${repo}"]) | fixer
    policy = load(with_secret({"from_job": True}) | fixer, ceiling)
    own, other = (
        policy.explain("GET", f"https://api.test/{repo}", client="fixer", params={"repo": "app"})
        for repo in ("app", "else")
    )
    assert (own.secrets, other.verdict) == (("TOKEN",), "deny")
    with pytest.raises(exitgate.PolicyError, match="does not declare"):
        load(with_secret({"from_job": True}, name="OTHER") | fixer, ceiling)
    with pytest.raises(exitgate.PolicyError, match="same `jobs`"):
        load(
            {
                "services": {"api": API},
                "clients": {"fixer": {"services": ["api"], "jobs": {"max_ttl": "9h"}}},
            },
            ceiling,
        )


def test_a_team_may_have_its_own_clients_under_a_ceiling_that_has_none(load):
    def team(file):
        return {"services": {"api": API}, "clients": {"ci": {"token": {"file": file}, "services": ["api"]}}}

    ceiling = with_secret({"dotenv": "keys"}, allow="read")
    policy = load(team("token"), ceiling)
    verdicts = [policy.explain(method, "https://api.test/", client="ci").verdict for method in ("GET", "PUT")]
    assert verdicts == ["allow", "deny"]
    with pytest.raises(exitgate.PolicyError, match="same source"):
        load(team("../ceiling/keys"), ceiling)


def test_an_injected_value_is_plain_or_the_ceilings(load):
    ceiling = with_secret({"env": "TOKEN"}, inject={"Authorization": "Custom realm=a, key={TOKEN}"})
    for value in ("Bearer {OURS}", "Basic x-access-token:{OURS}", "Custom realm=a, key={OURS}"):
        policy = load(with_secret({"env": "TOKEN"}, "OURS", inject={"Authorization": value}), ceiling)
        assert policy.explain("GET", "https://api.test/").secrets == ("OURS",)


@pytest.mark.parametrize("key", ["shadow", "read_only"])
def test_a_profile_shows_nothing_outside_the_project(load, tmp_path, key):
    profile = tmp_path / "tool.yaml"
    profile.write_text(yaml.safe_dump({"version": 1, "agent": {"command": ["true"], key: ["../other"]}}))
    with pytest.raises(exitgate.PolicyError, match=rf"`agent\.{key}` has \.\./other"):
        load({}, {}, agent=str(profile))


def test_an_edit_of_either_service_changes_an_approvals_terms(load):
    request, asks = parse_request("POST", "https://api.test/"), API | {"ask": ["POST /**"]}

    def terms_of(team, ceiling):
        return terms(load({"services": {"api": team}}, {"services": {"api": ceiling}}).model, request)

    edit = {"max_upload": "1KB"}
    assert terms_of(asks, API) == terms_of(asks, API) != terms_of(asks, API | edit)
    assert terms_of(API, asks) != terms_of(API | edit, asks)
