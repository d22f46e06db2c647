"""A gate with a control listener. Every call and reply is checked against the OpenAPI description."""

import http.client
import json
import re
import socket
import ssl
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import yaml
from jsonschema import Draft202012Validator

import exitgate
from tests.support.gate import GateClient
from tests.support.origin import origin_ca

TOKEN = "made-up-control-token-0123456789"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
URL = "https://api.test/"
CLIENTS = {"fixer": {"services": ["api"], "jobs": {"params": ["repo"], "budget": {"requests": 9}}}}
JOB = {"client": "fixer", "params": {"repo": "app"}}
DESCRIPTION = Path(__file__).parents[2] / "docs/control.openapi.yaml"


@cache
def description():
    """With no room for fields that it does not list."""

    def strict(node):
        if not isinstance(node, dict):
            return node
        closed = {"additionalProperties": False} if "properties" in node else {}
        return closed | {key: strict(value) for key, value in node.items()}

    return strict(yaml.safe_load(DESCRIPTION.read_text()))


def validate(value, message):
    schema = message["content"]["application/json"]["schema"]
    Draft202012Validator(schema | {"components": description()["components"]}).validate(value)


def check_against_description(method, path, sent, status, answer):
    if status >= 400:
        return validate(answer, description()["components"]["responses"]["Error"])
    operation = description()["paths"][re.sub(r"^(/v1/\w+)/.+", r"\1/{id}", path)][method.lower()]
    if sent is not None:
        validate(sent, operation["requestBody"])
    response = operation["responses"][str(status)]
    assert ("content" in response) == (answer is not None)
    return answer and validate(answer, response)


class ControlledGate(GateClient):
    def __init__(self, policy_file, token=TOKEN, **keywords):
        super().__init__(policy_file)
        self.token_file = self.directory / "control.token"
        self.token_file.write_text(token + "\n")
        keywords = {"control": "127.0.0.1:0", "control_token_file": self.token_file} | keywords
        self.tls_client = None
        if "control_cert" in keywords:
            self.tls_client = ssl.create_default_context(cafile=self.directory / "origin-ca.pem")
        self._stack = ExitStack()
        self.server = self._stack.enter_context(
            exitgate.serve(policy_file, state=self.state.directory, **keywords)
        )
        self.close = self._stack.close
        self.port, self.control_port = (
            0 if address.startswith("unix:") else int(address.rpartition(":")[2])
            for address in (self.server.address, self.server.control_address)
        )

    def dial(self):
        if self.control_port:
            return socket.create_connection(("127.0.0.1", self.control_port), timeout=30)
        sock = socket.socket(socket.AF_UNIX)
        sock.connect(self.server.control_address.removeprefix("unix:"))
        return sock

    def call(self, method, path, body=None, headers=BEARER):
        with closing(http.client.HTTPConnection("gate.test")) as connection:
            connection.sock = self.dial()
            if self.tls_client:
                connection.sock = self.tls_client.wrap_socket(connection.sock, server_hostname="gate.test")
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            reply = connection.getresponse()
            answer = json.loads(reply.read() or "null")
        check_against_description(method, path, body, reply.status, answer)
        return reply.status, answer

    def start_job(self, **more):
        status, job = self.call("POST", "/v1/jobs", JOB | more)
        assert status == 201, job
        return job

    def fetch(self, job, *arguments):
        return self.curl("--proxy", job["env"]["HTTPS_PROXY"], *arguments)


def tls_files(directory):
    issued = origin_ca().issue_cert("gate.test")
    issued.cert_chain_pems[0].write_to_path(directory / "cert.pem")
    issued.private_key_pem.write_to_path(directory / "key.pem")
    return {"control_cert": directory / "cert.pem", "control_key": directory / "key.pem"}
