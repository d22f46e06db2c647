"""The generated pages are up to date, and leave out no flag and no key."""

import re
import runpy
import subprocess
import sys

import click
import pytest

from exitgate.policy.loader.schema import json_schema
from tests.docs.pages import ROOT


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "scripts/reference.py"))


def test_the_pages_are_up_to_date(generator):
    for page, content in generator["pages"]().items():
        assert page.read_text(encoding="utf-8") == content, f"{page.name} is stale: run `make docs`"


def test_each_command_leads_to_each_of_its_flags(generator):
    parts = re.split(r"(?m)^#+ (.*)\n", (ROOT / "docs/commands.md").read_text(encoding="utf-8"))
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    for program in ("exitgate", "exitgate-agent"):
        for name, context in generator["walk"](generator[program.removeprefix("exitgate-")], program):
            groups = [text for heading, text in sections.items() if f"[{heading}]" in sections[name]]
            named = re.findall(r"-[\w-]+", "".join([sections[name], *groups]))
            assert context.command.help, name
            for option in context.command.params:
                if isinstance(option, click.Option) and not option.is_eager:
                    assert option.help and option.opts[0] in named, (name, option.opts)


def key_paths(schema, path=""):
    for key, below in schema.get("properties", {}).items():
        yield path + key
        if key not in ("or", "token", "client_secret", "private_key"):  # Sources have a secret's own keys.
            yield from key_paths(below, f"{path}{key}.")
    for below in (schema.get("items"), schema.get("additionalProperties")):
        if below:
            yield from key_paths(below, path)


def test_the_page_has_exactly_the_keys_of_the_schema():
    listed, section = set(), ""
    for line in (ROOT / "docs/policy-keys.md").read_text(encoding="utf-8").splitlines():
        if heading := re.match(r"#+ `(.*)`", line):
            section = re.sub(r"\.NAME|\[\]", "", heading[1])
            listed.add(section)
        elif key := re.match(r"`(\w+)`", line):
            listed.add(f"{section}.{key[1]}".lstrip("."))
    assert listed == set(key_paths(json_schema()))


@pytest.mark.parametrize("module", ["exitgate.cli.main", "exitgate_agent.cli"])
def test_help_imports_nothing_heavy(module):
    script = f"import sys, {module} as cli; cli.main(['-h'], standalone_mode=False); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    assert "click" in modules
    assert {"mitmproxy", "duckdb", "httpx2", "anthropic", "openai", "redis", "hvac"} & set(modules) == set()
