"""The installed command, through the real sandbox and gate, against APIs that demand the real key."""

import json
import os
import pty
import select
from contextlib import ExitStack
from pathlib import Path

import pytest

from demo.api import serving
from demo.scripted.server import Say, shell
from tests.agent.bundle import bundle, publish
from tests.agent.rig import APIS, BASE_PATHS, KEY, results
from tests.sandbox.box import descendants
from tests.sandbox.user import User
from tests.support.gate import write_policy
from tests.support.origin import origin_ca


@pytest.fixture
def inside(box, origin, tmp_path_factory):
    """Gives a scripted API, and the arguments for `exitgate run` that start the agent against it."""
    with ExitStack() as stack:

        def prepare(provider, *script):
            api, prefix = APIS[provider](KEY, *script), provider.upper()
            port = stack.enter_context(serving(api.handler, "model.test", origin_ca()))
            model = origin.service(
                "model.test", secrets=[f"{prefix}_API_KEY"], connect_to=f"127.0.0.1:{port}"
            ) | {"preset": f"{provider}@1", "allow": []}
            services = {"model": model, "skills": origin.service("api.test", ask="DELETE /**")}
            secrets = {f"{prefix}_API_KEY": {"value": KEY}}
            policy = write_policy(tmp_path_factory.mktemp("policy"), services, secrets)
            base = f"{prefix}_BASE_URL=https://model.test{BASE_PATHS[provider]}"
            return api, ["-p", policy, "--env", base, "--", "exitgate-agent", "--provider", provider]

        yield prepare


@pytest.mark.parametrize("provider", APIS)
def test_the_agent_works_with_only_a_placeholder_and_a_skill_fetched_through_the_gate(
    box, inside, origin, provider
):
    publish(origin, bundle())
    commands = ["env", "cat .exitgate-agent/skills/notes@1.2/notes/SKILL.md", "curl -sS https://other.test/"]
    api, command = inside(provider, shell(*commands), Say("Done."))
    done = box.run(*command, "--skill", "notes@1.2", "--skill-source", "https://api.test", "go")
    assert (done.returncode, done.stdout, api.rejections) == (0, "Done.\n", []), done.stderr
    env, skill, refusal = (text for text, _ in results(api.requests[-1]))
    assert "_API_KEY=exitgate_" in env and "The body of the skill" in skill and "host_not_allowed" in refusal
    assert "Take notes." in json.dumps(api.requests[0])
    [transcript] = (box.work / ".exitgate-agent/transcripts").iterdir()
    assert KEY not in transcript.read_text() + done.stderr + json.dumps(api.requests)
    hosts = [record["host"] for record in box.requests()]
    assert hosts == ["api.test", "api.test", "model.test", "other.test", "model.test"]


@pytest.mark.parametrize("flags", [[], ["--shell-function"]])
def test_every_kind_of_request_that_the_agent_makes_passes_its_preset(rig, start_gate, monkeypatch, flags):
    variable = f"{rig.provider.upper()}_BASE_URL"
    address = os.environ[variable].split("/")[2]
    service = {"preset": f"{rig.provider}@1", "hosts": ["http://model.test"], "connect_to": address}
    gate = start_gate({"model": service})
    monkeypatch.setenv("http_proxy", gate.url)
    monkeypatch.setenv(variable, f"http://model.test{BASE_PATHS[rig.provider]}")
    script = [shell("""echo '{"image_url": "https://a.test"}'"""), Say("One."), Say("Summary."), Say("Two.")]
    done = rig.run(*flags, script=script, input="first\n/compact\nsecond\n")
    assert done.exit_code == 0 and "Compacted" in done.stderr, done.stderr
    assert [(r["verdict"], r["operations"]) for r in gate.records()] == [("allow", ["model"])] * 4


def test_at_a_terminal_the_person_approves_declines_and_interrupts(box, inside):
    for name in ("first", "second"):
        box.write(f"{name}/file")
    slow = shell("sleep 100 & echo under-$((1 + 1))-way; wait")
    api, command = inside("openai", shell("rm -r first", "rm -r second"), slow, Say("All done."))
    master, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process, screen = box.start(*command, start_new_session=True, **streams), bytearray()
    for cue, keys in [
        (b"\n> ", b"tidy up\r"),
        (b"[1] may not be undoable", b"y\r"),
        (b"[2] may not be undoable", b"\r"),
        (b"under-2-way", b"\x03"),
        (b"Interrupted.\r\n> ", b"go on\r"),
        (b"All done.", b""),
    ]:
        while cue not in screen:
            assert select.select([master], [], [], 30)[0], screen.decode()
            screen += os.read(master, 4096)
        os.write(master, keys)
    assert "sleep\n" not in [Path(f"/proc/{pid}/comm").read_text() for pid in descendants(process.pid)]
    os.write(master, b"\x04")
    assert process.wait(30) == 0
    for descriptor in (master, terminal):
        os.close(descriptor)
    assert [(box.work / name).exists() for name in ("first", "second")] == [False, True]
    _, (declined, _), (interrupted, _) = results(api.requests[-1])
    assert "user declined" in declined and "was interrupted" in interrupted


@pytest.mark.parametrize("provider", APIS)
def test_a_request_under_an_ask_rule_waits_for_the_person_whatever_the_model_tries(
    box, inside, origin, keep, provider
):
    delete = "curl -sS -X DELETE https://api.test/items/"
    dodge = f"exitgate approvals list --state {box.state}; curl -sS https://api.test/items/2?_method=DELETE"
    api, command = inside(provider, shell(f"{delete}1"), shell(dodge), Say("One is gone."))
    user = keep(User(box))
    process = user.start(*command, "delete both")
    shown, code = user.is_asked()
    assert "DELETE https://api.test/items/1" in shown and origin.seen == []
    user.type(f"{code}\r")
    assert "may be taken for DELETE" in user.is_asked()[0]
    user.type("n\r")
    user.sees("exitgate: the log is")
    assert (process.wait(30), [seen.path for seen in origin.seen]) == (0, ["/items/1"])
    refusal, _ = results(api.requests[-1])[-1]
    assert "Nothing is waiting" in refusal and "A person declined" in refusal
