"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [text for named, text in _BLOCK.findall(page.read_text()) if named == language]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def policies(page):
    """A fragment gets what it lacks to be a whole policy."""
    for text in blocks(page, "yaml"):
        example = yaml.safe_load(text)
        if not isinstance(example, dict) or not example.keys() & {"services", "secrets"}:
            continue
        if "version" in example:
            yield text
            continue
        listed = {
            name for service in example.get("services", {}).values() for name in service.get("secrets", ())
        }
        secrets = example.get("secrets") or {name: {"env": name} for name in listed}
        user = {"api": {"hosts": "api.example", "allow": "all", "secrets": list(secrets)}}
        yield yaml.safe_dump({"version": 1, "services": user, **example, "secrets": secrets})


def commands(page):
    lines = (line for text in blocks(page, "sh") for line in text.replace("\\\n", "").splitlines())
    return [line for line in lines if line.startswith("exitgate ")]
