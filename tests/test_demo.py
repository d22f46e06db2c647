import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import ANY

import pytest
import trustme
import yaml
from openpyxl import load_workbook

from demo import agent, api
from demo.__main__ import policy, run_agent
from exitgate import read_log
from exitgate.policy.loader import load_policy


@pytest.fixture
def done(tmp_path):
    """With a key, the demo would call a vendor."""
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("ANTHROPIC_", "OPENAI_"))
    }
    options = {"cwd": Path(__file__).parent.parent, "env": env | {"TMPDIR": str(tmp_path)}}
    done = subprocess.run([sys.executable, "-m", "demo"], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_the_demo_tells_its_story_and_its_agent_reports_the_apis_figures(done):
    in_order = [
        "replies and token counts are scripted",
        "scan: redact",
        "| Deploy with ghp_",
        "The notes reached me as: Deploy with REDACTED-BY-EXITGATE",
        "| exitgate_",
        "host_not_allowed: No service",
        "I wrote outputs/revenue.xlsx",
        "3. exitgate sums up",
        "denied https://rates.example",
        "secret ANTHROPIC_API_KEY used for api.model.test",
        "secret SHOP_TOKEN used for api.shop.test",
        "scan redacted: github_token to api.model.test",
        "5 model calls cost $0.0",
    ]
    rest = done.stdout
    for expected in in_order:
        assert expected in rest
        rest = rest.partition(expected)[2]
    assert len(done.stdout.splitlines()) < 70 and done.stderr == ""
    log = Path(done.stdout.split()[-1])
    assert len(list(read_log(log))) == 7
    assert not re.search("(shop|model)_[0-9a-f]{24}", done.stdout + log.read_text())
    assert "ghp_" not in log.read_text()
    check_report(log.with_name("revenue.xlsx"))


def test_a_run_that_fails_is_shown_in_full(tmp_path):
    with pytest.raises(SystemExit, match=r"(?s)status 2\. In full:.*policy\.yaml"):
        run_agent(agent.Model("anthropic", agent.SCRIPTED_HOST, ""), tmp_path, {"HOME": str(tmp_path)})


def check_report(path):
    book, revenue = load_workbook(path), Counter()
    for order in api.ORDERS:
        revenue[order["region"]] += order["quantity"] * order["unit_price"]
    assert {row[0]: row[2] for row in list(book["Summary"].values)[1:]} == pytest.approx(dict(revenue))
    heading, *rows = book["Orders"].values
    assert [dict(zip(heading, row, strict=True)) for row in rows] == api.ORDERS
    assert [cell.data_type for cell in book["Orders"]["C"] if cell.value.startswith("=")] == ["s"]


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_with_a_key_the_demos_policy_leads_to_the_vendor(provider, tmp_path):
    """Only the policy is made. Nothing is run."""
    key, ca = f"{provider.upper()}_API_KEY", trustme.CA()
    with agent.model({key: "made-up"}, ca) as model:
        assert (model.provider, model.env, model.flags) == (provider, {}, ())
        assert "real model" in model.about
        (tmp_path / "policy.yaml").write_text(text := policy(9, model))
    api.write_ca(ca, tmp_path)
    load_policy(tmp_path / "policy.yaml")
    service = yaml.safe_load(text)["services"]["model"]
    assert service == {"hosts": [f"api.{provider}.com"], "allow": [ANY], "secrets": [key], "scan": "redact"}
