"""The control listener: the tests that start an interpreter or load the OpenAPI validator."""

import json
import re
import subprocess
import sys

import openapi_spec_validator
import yaml

from exitgate.server.control.routes import ROUTES
from tests.support.control import CLIENTS, DESCRIPTION, JOB, TOKEN, URL, description, tls_files
from tests.support.gate import ServedGate


def test_the_description_is_valid_and_has_exactly_the_routes_served():
    openapi_spec_validator.validate(yaml.safe_load(DESCRIPTION.read_text()))
    described = {
        (method.upper(), path, int(next(iter(operation["responses"]))))
        for path, item in description()["paths"].items()
        for method, operation in item.items()
        if method != "parameters"
    }
    assert described == {route[:3] for route in ROUTES}


def test_the_command_serves_it_over_tls(keep, policy_file, origin, tmp_path):
    tls = tls_files(tmp_path)
    (tmp_path / "token").write_text(TOKEN)
    flags = ["--control", "127.0.0.1:0", "--control-token-file", tmp_path / "token"]
    flags += ["--control-cert", tls["control_cert"], "--control-key", tls["control_key"]]
    gate = keep(ServedGate(policy_file({"api": origin.service("api.test")}, clients=CLIENTS), *flags))
    address = re.search(r"approvals are at (\S+)", gate.stderr)[1]
    curl = ["curl", "-qsS", "--noproxy", "*", "--cacert", gate.directory / "origin-ca.pem"]
    curl += ["--connect-to", f"::{address}", "--oauth2-bearer", TOKEN, "https://gate.test/v1/jobs"]
    job = json.loads(subprocess.check_output([*curl, "-d", json.dumps(JOB)], timeout=30))
    assert gate.curl("--proxy", job["env"]["HTTPS_PROXY"], URL).status == 200


def test_without_the_flag_it_is_not_imported():
    code = "import sys, exitgate.cli.serve, exitgate.server.lifecycle; print(*sys.modules)"
    assert "server.control" not in subprocess.check_output([sys.executable, "-c", code], text=True)
