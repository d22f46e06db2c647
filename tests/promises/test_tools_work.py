"""Ordinary tools work unchanged, and a denial says what to change. tests/traffic has many more of them."""

import json
import os
import textwrap

import pytest
import yaml

from tests.support import http2
from tests.support.gate import SECRET
from tests.support.git import git, serve_git


def test_a_denial_says_what_was_asked_why_and_what_would_allow_it(start_gate, origin):
    service = origin.service("api.test", allow=["read"])
    gate = start_gate({"api": service})
    reply = gate.curl("-d", "x", "https://api.test/v1/items?private=1")
    assert "POST https://api.test/v1/items\nrequest_not_allowed: No rule of service" in reply.text
    assert reply.headers["x-exitgate-request-id"] in reply.text
    assert "(exitgate: request_not_allowed)" in gate.curl("--http1.1", "-d", "x", "https://api.test/").head

    advised = yaml.safe_load(textwrap.dedent(reply.text.split("\n\n")[2]))["services"]["api"]
    mended = start_gate({"api": service | {"allow": ["read", *advised["allow"]]}})
    assert [mended.curl("-d", "x", f"https://api.test/v1/{name}").status for name in ("items", "users")] == [
        200,
        403,
    ]


def test_a_client_that_asks_for_json_is_refused_in_json(gate):
    reply = gate.curl("--json", "{}", "https://unlisted.test/")
    assert json.loads(reply.body)["reason"] == "host_not_allowed"


def test_a_refused_head_request_has_no_body_and_the_connection_goes_on(gate, version):
    reply = gate.curl(version, "-I", "https://unlisted.test/a", "https://unlisted.test/b")
    assert (reply.exit_code, reply.text.count("host_not_allowed") > 0, "refused" in reply.text) == (
        0,
        True,
        False,
    )


def test_an_origin_cannot_pass_for_the_gate(gate, other):
    fields = {"X-Exitgate-Reason": "denied_by_rule", "Alt-Svc": 'h3=":443"', "X-Own": "kept"}
    other.default = lambda handler: handler.reply(b"", 403, fields)
    assert gate.curl("https://other.test/").headers.keys() == {"x-own", "content-length"}


def test_plain_http2_works_with_prior_knowledge(start_gate, keep):
    origin = keep(http2.Http2Origin())
    gate = start_gate({"api": origin.service("http://api.test", secrets=["TOKEN"])})
    client = http2.Client(gate.tunnel("api.test:80"), "api.test", "http")
    assert client.request(fields=[("x-api-key", gate.placeholder)]).body == b"ok"
    assert origin.seen[0].header("x-api-key") == SECRET


@pytest.fixture
def clone(start_gate, origin, tmp_path):
    """Clones a private repository under the given rules, and commits a file of the given size."""

    def run(allow, megabytes=0):
        bare = serve_git(origin, tmp_path / "git", login=f"bot:{SECRET}")
        gate = start_gate({"git": origin.service("api.test", allow=allow, secrets=["TOKEN"])})
        work = tmp_path / "work"
        cloned = git(
            "clone", f"https://bot:{gate.placeholder}@api.test/acme/app.git", work, env=gate.env, check=False
        )
        if cloned.returncode:
            return cloned, None, bare
        (work / "data").write_bytes(os.urandom(megabytes << 20))
        git("-C", work, "-c", "core.compression=0", "add", ".")
        git("-C", work, "commit", "-qm", "Add data")
        return cloned, git("-C", work, "-c", "core.compression=0", "push", env=gate.env, check=False), bare

    return run


def test_git_clones_and_pushes_50_mb_with_a_placeholder(clone):
    _, pushed, bare = clone("all", megabytes=50)
    assert pushed.returncode == 0, pushed.stderr
    assert git("-C", bare, "cat-file", "-s", "main:data").stdout == f"{50 << 20}\n"


@pytest.mark.parametrize("megabytes", [0, 5])
def test_a_denied_push_prints_the_reason(clone, origin, megabytes):
    _, pushed, bare = clone(["read", "POST /*/*/git-upload-pack"], megabytes)
    assert pushed.returncode != 0
    assert "request_not_allowed" in pushed.stderr
    assert "POST /acme/app.git/git-receive-pack" in pushed.stderr
    assert git("-C", bare, "rev-list", "--count", "main").stdout == "1\n"


def test_a_denied_clone_prints_the_rule_that_it_needs(clone):
    cloned, _, _ = clone("read")
    assert "POST /acme/app.git/git-upload-pack" in cloned.stderr
