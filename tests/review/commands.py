"""The audit commands, run in this process."""

import json

from click.testing import CliRunner

from exitgate.cli.main import main

HOSTILE = "<img src=x onerror=document.title='taken'></script>'); DROP TABLE even; --\x1b[2J\u202e\n{{7*7}}"


def text(*records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def audit(*arguments, input=None):
    return CliRunner().invoke(main, ["audit", *map(str, arguments)], input, catch_exceptions=False)


def objects(*arguments, input=None):
    result = audit(*arguments, "--json", input=input)
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]
