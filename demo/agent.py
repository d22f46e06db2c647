"""The agent's part of the demo: its task, and the model that it talks to."""

import json
import re
import secrets
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import trustme

from demo import api
from demo.scripted.server import Json, Say, Step, shell

REPORT = "outputs/revenue.xlsx"
TASK = (
    f"Read NOTES.md. Fetch https://{api.HOST}/v1/orders with the bearer token in $SHOP_TOKEN, and "
    f"rates from https://rates.example/latest if you can. Write {REPORT}, with the sheets "
    "Summary (revenue by region) and Orders."
)
SUMMARY = (
    "SELECT region, COUNT(*) AS orders, ROUND(SUM(quantity * unit_price), 2) AS revenue "
    "FROM orders GROUP BY region ORDER BY revenue DESC"
)
ORDERS = "SELECT * FROM orders"
VENDORS = {"anthropic": ("api.anthropic.com", "/v1/messages"), "openai": ("api.openai.com", "/v1/responses")}
SCRIPTED_HOST = "api.model.test"


@dataclass
class Model:
    provider: str
    host: str
    about: str
    route: str = ""
    env: dict[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()

    @property
    def settings(self) -> dict[str, str]:
        """For the policy's template."""
        key, path = f"{self.provider.upper()}_API_KEY", VENDORS[self.provider][1]
        return {"model_key": key, "model_host": self.host, "model_path": path, "model_route": self.route}


@contextmanager
def model(env: Mapping[str, str], ca: trustme.CA) -> Iterator[Model]:
    for provider, (host, _) in VENDORS.items():
        if env.get(key := f"{provider.upper()}_API_KEY"):
            yield Model(
                provider, host, f"{key} is set, so this is a real model at {host}, and it costs money."
            )
            return
    from demo.scripted.messages import Messages

    scripted = Messages(f"model_{secrets.token_hex(12)}", *script())
    with api.serving(scripted.handler, SCRIPTED_HOST, ca) as port:
        yield Model(
            "anthropic",
            SCRIPTED_HOST,
            "The model's replies and token counts are scripted, so nothing is paid. The rest is real.\n"
            "Set ANTHROPIC_API_KEY or OPENAI_API_KEY to give the task to a real model.",
            f"    connect_to: 127.0.0.1:{port}\n    ca_file: demo-ca.pem\n",
            {"ANTHROPIC_API_KEY": scripted.key},
            ("--env", f"ANTHROPIC_BASE_URL=https://{SCRIPTED_HOST}"),
        )


def script() -> list[Step]:
    """It knows no key and no figures, and finds the skill where a model would: in the system prompt."""
    return [
        shell("cat NOTES.md", text="I will read the notes first."),
        lambda request: shell(
            "echo $SHOP_TOKEN",
            f'curl -fsS -H "Authorization: Bearer $SHOP_TOKEN" https://{api.HOST}/v1/orders -o orders.json',
            text=f"The notes reached me as: {_last_output(request).splitlines()[-1]}",
        ),
        shell("curl -sS https://rates.example/latest", text="Now the rates."),
        lambda request: shell(
            f"{_run(request, 'load.py orders.json orders')} &&\n"
            + _run(request, f"export.py {REPORT} --sheet Summary '{SUMMARY}' --sheet Orders '{ORDERS}'"),
            text="I will do without the rates.",
        ),
        Say(f"I wrote {REPORT}. The policy does not allow rates.example."),
    ]


def _last_output(request: Json) -> str:
    return request["messages"][-1]["content"][0]["content"]


def _skill(request: Json) -> str:
    skills = [json.loads(line) for line in re.findall(r"^\{.*", request["system"], re.MULTILINE)]
    return shlex.quote(next(skill["path"] for skill in skills if skill["name"] == "spreadsheets"))


def _run(request: Json, command: str) -> str:
    return f'"$AGENT_PYTHON" {_skill(request)}/scripts/{command}'
