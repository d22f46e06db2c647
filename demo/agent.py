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
    f"Fetch https://{api.HOST}/v1/orders with the bearer token in $SHOP_TOKEN, and load it into SQLite. "
    "Try to get exchange rates from https://rates.example/latest, and go on without them if you cannot. "
    f"Write {REPORT} with two sheets: Summary, with the revenue by region, and Orders."
)
SUMMARY = (
    "SELECT region, COUNT(*) AS orders, ROUND(SUM(quantity * unit_price), 2) AS revenue "
    "FROM orders GROUP BY region ORDER BY revenue DESC"
)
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
            "No key is set, so the model's replies and token counts are scripted. Everything else is real.\n"
            "   Set ANTHROPIC_API_KEY or OPENAI_API_KEY to give the same task to a real model.",
            f"    connect_to: 127.0.0.1:{port}\n    ca_file: demo-ca.pem\n",
            {"ANTHROPIC_API_KEY": scripted.key},
            ("--env", f"ANTHROPIC_BASE_URL=https://{SCRIPTED_HOST}"),
        )


def script() -> list[Step]:
    """It knows no figures, and finds the skill where a model would: in the system prompt."""
    return [
        lambda request: shell(f"head -n 12 {_skill(request)}/SKILL.md", text="The spreadsheets skill fits."),
        shell(
            f'curl -fsS -H "Authorization: Bearer $SHOP_TOKEN" https://{api.HOST}/v1/orders -o orders.json',
            "curl -sS --fail-with-body https://rates.example/latest",
            text="I will fetch the orders and the rates together.",
        ),
        lambda request: shell(
            _run(request, "load.py orders.json orders"),
            text="The gate refused the rates, so I will do without.",
        ),
        lambda request: shell(
            _run(
                request,
                f"export.py {REPORT} --sheet Summary '{SUMMARY}' --sheet Orders 'SELECT * FROM orders' "
                "--format revenue '#,##0.00'",
            )
        ),
        lambda request: shell(_run(request, f"query.py '{SUMMARY}'")),
        _answer,
    ]


def _skill(request: Json) -> str:
    skills = [json.loads(line) for line in re.findall(r"^\{.*", request["system"], re.MULTILINE)]
    return shlex.quote(next(skill["path"] for skill in skills if skill["name"] == "spreadsheets"))


def _run(request: Json, command: str) -> str:
    return f'"$AGENT_PYTHON" {_skill(request)}/scripts/{command}'


def _answer(request: Json) -> Say:
    rows = re.findall(r"^\[.*", request["messages"][-1]["content"][0]["content"], re.MULTILINE)[1:]
    revenue = ", ".join(f"{region} {amount:.2f}" for region, _, amount in map(json.loads, rows))
    return Say(f"I wrote {REPORT}. Revenue: {revenue}. The policy does not allow rates.example.")
