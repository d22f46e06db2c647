import pytest

from tests.support.gate import SECRET


@pytest.fixture
def start(start_gate, origin, capfd):
    gates = []

    def start(inject, services=(), **more):
        service = origin.service("api.test", secrets=["TOKEN"], inject=inject, **more)
        gates.append(start_gate({"api": service, **dict(services)}))
        return gates[-1]

    yield start
    assert SECRET not in "".join([*capfd.readouterr(), *(gate.log.read_text() for gate in gates)])


@pytest.mark.parametrize("blank", [[], ["-H", "X-Wiki-Key;"]], ids=["absent", "blank"])
def test_a_client_that_sends_no_credential_gets_the_header(start, origin, version, blank):
    gate = start({"X-Wiki-Key": "key={TOKEN}"})
    reply = gate.curl(version, *blank, "https://api.test/echo")
    assert [value for name, value in origin.seen[0].fields if name.lower() == "x-wiki-key"] == [
        f"key={SECRET}"
    ]
    assert "key=" + "*" * len(SECRET) in reply.text
    assert gate.records()[0]["secrets"] == ["TOKEN"]


def test_basic_credentials_are_encoded(start, origin):
    start({"Authorization": "Basic bot:{TOKEN}"}).curl("https://api.test/")
    assert origin.seen[0].login == f"bot:{SECRET}"


def test_a_client_that_sends_the_placeholder_gets_nothing_more(start, origin):
    gate = start({"X-Wiki-Key": "{TOKEN}"})
    gate.curl("-H", gate.bearer, "https://api.test/")
    assert (origin.seen[0].header("authorization"), origin.seen[0].header("x-wiki-key")) == (
        f"Bearer {SECRET}",
        None,
    )


@pytest.mark.parametrize("header", ["X-Wiki-Key", "x_wiki_key", "Authorization"])
def test_a_strangers_credential_is_refused_or_travels_alone(start, origin, header):
    arguments = ["-H", f"{header}: strangers-key", "https://api.test/"]
    assert start({"X-Wiki-Key": "{TOKEN}"}).curl(*arguments).reason == "foreign_credential"
    assert not origin.seen
    assert start({"X-Wiki-Key": "{TOKEN}"}, other_credentials="all").curl(*arguments).status == 200
    assert SECRET not in str(origin.seen[0].fields)


def test_only_requests_that_the_service_itself_allows_get_it(start, origin):
    gate = start(
        {"Authorization": "Bearer {TOKEN}"}, {"rest": origin.service("api.test")}, allow="GET /mine/**"
    )
    for path in ("/mine/a", "/theirs", "/mine/../theirs"):
        assert gate.curl(f"https://api.test{path}").status == 200
    assert [seen.header("authorization") for seen in origin.seen] == [f"Bearer {SECRET}", None, None]


def test_report_only_lends_no_header(start_gate, origin):
    service = origin.service("api.test", secrets=["TOKEN"], inject={"X-Key": "{TOKEN}"}, allow="GET /mine")
    assert start_gate({"api": service}, report_only=True).curl("https://api.test/theirs").status == 200
    assert origin.seen[0].header("x-key") is None
