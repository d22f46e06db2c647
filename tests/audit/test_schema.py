import json
from pathlib import Path

from click.testing import CliRunner
from jsonschema import Draft202012Validator

from exitgate.audit.schema import json_schema
from exitgate.cli.audit.schema import schema
from exitgate.limits import Limits
from tests.support.gate import eventually, exchange
from tests.support.jobs import GateJobs

PUBLISHED = Path(__file__).parents[2] / "docs/audit.schema.json"


def test_the_published_schema_is_the_one_that_the_command_prints():
    Draft202012Validator.check_schema(json_schema())
    assert CliRunner().invoke(schema).stdout == PUBLISHED.read_text(), "run: exitgate audit schema > FILE"


def test_real_records_of_every_event_fit_and_have_no_field_that_it_lacks(start_gate, origin, lookups, keep):
    named = {"hosts": [f"api.test:{origin.port}"], "private": ["127.0.0.1/32"], "ca_file": "origin-ca.pem"}
    services = {"api": named | {"allow": "read", "ask": ["POST /**"]}}
    gate = start_gate(services, limits=Limits(approval_timeout=0.1))
    url = f"https://api.test:{origin.port}/"
    assert gate.curl("-H", "X-HTTP-Method-Override: HEAD", url + "?a=1").status == 200
    assert gate.curl("-d", "x", url).reason == "approval_timeout"
    with gate.connect() as sock:
        assert exchange(sock, b"nonsense\r\n\r\n").status == 400
    gate.save(services, clients={"fixer": {"services": ["api"], "jobs": {"params": ["repo"]}}})
    jobs = keep(GateJobs(gate))
    job = jobs.start(labels={"team": "a"}, repo="app")
    assert gate.curl(*job.login, url).status == 200
    jobs.revoke(job.id)
    eventually(lambda: gate.records("job_end"))
    gate.close()

    described = json_schema()
    validator = Draft202012Validator(described | {"unevaluatedProperties": False})
    records = [json.loads(line) for line in gate.log.read_text().splitlines()]
    assert {record["event"] for record in records} == set(described["$defs"])
    for record in records:
        validator.validate(record)
        assert not validator.is_valid(dict(list(record.items())[:6]))
