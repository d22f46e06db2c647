"""The real command in this process, against a scripted API on loopback."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner

from demo.scripted.messages import Messages
from demo.scripted.server import Say
from exitgate_agent.cli import main
from tests.agent.responses import Responses

KEY = "made-up-model-key-0123456789"
AGENT = str(Path(sys.executable).parent / "exitgate-agent")
APIS = {"anthropic": Messages, "openai": Responses}
BASE_PATHS = {"anthropic": "", "openai": "/v1"}
PRICES = "version: 1\nmodels:\n  m: {input: 10, cache_read: 1, cache_write: 20, output: 100}\n"


@dataclass
class Rig:
    provider: str
    api: Messages | Responses
    flags: tuple = ()

    def run(self, *arguments, script=(), input=None):
        self.api.script += script
        arguments = ["--provider", self.provider, *self.flags, *map(str, arguments)]
        done = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
        assert self.api.rejections == []
        return done

    def call(self, name, arguments, *flags):
        """The result that the model gets for one call."""
        done = self.run("go", *flags, script=[Say(calls=[(name, arguments)]), Say("Done.")])
        assert done.exit_code == 0, done.stderr
        return self.results[-1]

    @property
    def sent(self):
        return json.dumps(self.api.requests[-1])

    @property
    def results(self):
        return results(self.api.requests[-1])


def results(request):
    """Each result in a request, as its text and whether it is marked as an error."""
    blocks = [block for message in request.get("messages", ()) for block in message["content"]]
    found = [(block["content"], block["is_error"]) for block in blocks if block["type"] == "tool_result"]
    for item in request.get("input", ()):
        if item["type"] == "function_call_output":
            found.append((item["output"], item["output"].startswith("Error: ")))
        elif item["type"] == "shell_call_output":
            text = "".join(each["stdout"] + each["stderr"] for each in item["output"])
            found.append((text, any(each["outcome"].get("exit_code") != 0 for each in item["output"])))
    return found


def transcripts():
    return sorted(Path(".exitgate-agent/transcripts").iterdir())


def events(done, kind=None):
    return [event for event in map(json.loads, done.stdout.splitlines()) if kind in (None, event["event"])]
