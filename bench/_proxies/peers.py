"""The proxies. Each allows one host, verifies it, and swaps a placeholder for the secret.

Whichever can sign with a P-256 key does, since RSA makes a handshake dearer.
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trustme

from bench._proxies import conversation, tools
from bench._proxies.namespace import HOST
from bench._proxies.origin import SECRET
from bench._proxies.process import Server, Wrong, output, serve

BIN = Path(sys.executable).parent
DIRECT, GATE, MITMDUMP, SQUID, SRT = "no proxy", "exitgate", "mitmdump", "Squid", "sandbox-runtime"
LARGE_GATE, SCANNING_GATE = "exitgate-10k", "exitgate-scanning"
_PLACEHOLDER = "placeholder-for-the-benchmark"


@dataclass(frozen=True, slots=True)
class Peer:
    directory: Path
    ca: Path
    token: str
    """What its clients send for the secret."""
    proxy: str = ""
    server: Server | None = None
    name: str = ""


type Start = Callable[[Path, int, Path], AbstractContextManager[Peer]]
"""Given a directory and a port of its own, and the origin's CA."""


@contextmanager
def _direct(directory: Path, port: int, origin_ca: Path) -> Iterator[Peer]:
    yield Peer(directory, origin_ca, SECRET)


@contextmanager
def _plain_gate(
    directory: Path, port: int, origin_ca: Path, *, services: int, secrets: int
) -> Iterator[Peer]:
    values = {f"TOKEN_{n}": f"tok_{n:04}{SECRET[:7:-1]}" for n in range(1, secrets)} | {"TOKEN_0": SECRET}
    with _gate(directory, port, _policy(origin_ca, services, secrets), values) as peer:
        yield peer


@contextmanager
def _scanning_gate(directory: Path, port: int, origin_ca: Path) -> Iterator[Peer]:
    service = {
        "hosts": [HOST],
        "private": ["127.0.0.1/32"],
        "ca_file": str(origin_ca),
        "secrets": ["TOKEN_0"],
    }
    service |= {"allow": [f"model {conversation.PATH}", "GET /api/echo"], "scan": "redact"}
    policy = {"version": 1, "secrets": {"TOKEN_0": {"env": "TOKEN_0"}}, "services": {"model": service}}
    policy["prices"] = {conversation.MODEL: conversation.PRICES}
    with _gate(directory, port, json.dumps(policy), {"TOKEN_0": SECRET}) as peer:
        yield peer


def check_model_calls(peer: Peer, *, turns: int, leaks: int) -> None:
    """That the log has the cost of the last `turns`, and the key in `leaks` of them."""
    records = [json.loads(line) for line in (peer.directory / "state/audit.jsonl").read_text().splitlines()]
    records = [record for record in records if record["event"] in ("request", "response")][-2 * turns :]
    costs = [record["cost"] for record in records if record.get("estimated") is False]
    if not math.isclose(sum(costs), turns * conversation.DOLLARS_A_TURN):
        raise Wrong(f"the log has the costs {costs} for {turns} turns")
    kinds = [finding["kind"] for record in records for finding in record.get("findings", ())]
    if kinds != ["github_token"] * leaks:
        raise Wrong(f"the log has the findings {kinds} for {leaks} keys")


@contextmanager
def _gate(directory: Path, port: int, policy: str, values: dict[str, str]) -> Iterator[Peer]:
    (directory / "policy.yaml").write_text(policy)
    flags = ["--policy", "policy.yaml", "--state", "state"]
    given = json.loads(output([BIN / "exitgate", "env", *flags, "--format", "json"], directory))
    command = [BIN / "exitgate", "serve", *flags, "--listen", f"127.0.0.1:{port}"]
    with serve(command, port, directory, **values) as server:
        yield Peer(directory, directory / "state" / "ca.pem", given["TOKEN_0"], _url(port), server)
    output([BIN / "exitgate", "audit", "verify", "--state", "state"], directory)


def _policy(origin_ca: Path, services: int, secrets: int) -> str:
    lines = ["version: 1", "secrets:", *(f"  TOKEN_{n}: {{env: TOKEN_{n}}}" for n in range(secrets))]
    lines += ["services:"]
    for n in range(services):
        lines += [
            f"  service-{n}:",
            f"    hosts: [{f'api.s{n}.test' if n else HOST}]",
            '    allow: ["GET,POST /api/**", "GET /simple/**", "GET /events", "GET,POST /work.git/**"]',
            '    deny: ["/api/admin/**"]',
            *([f"    secrets: [TOKEN_{n}]"] if n < secrets else []),
            *([] if n else ["    private: [127.0.0.1/32]", f"    ca_file: {origin_ca}"]),
        ]
    return "\n".join(lines) + "\n"


_ADDON = f"""
def requestheaders(flow):
    headers = flow.request.headers
    if flow.request.host != "{HOST}":
        flow.kill()
    elif "authorization" in headers:
        headers["authorization"] = headers["authorization"].replace("{_PLACEHOLDER}", "{SECRET}")

def responseheaders(flow):
    flow.response.stream = True
"""


@contextmanager
def _mitmdump(directory: Path, port: int, origin_ca: Path) -> Iterator[Peer]:
    ca = _make_ca(directory, "mitmproxy-ca.pem")
    (directory / "swap.py").write_text(_ADDON)
    options = [f"confdir={directory}", f"ssl_verify_upstream_trusted_ca={origin_ca}"]
    command = [BIN / "mitmdump", "--quiet", "--scripts", "swap.py", "--mode", f"regular@127.0.0.1:{port}"]
    with serve([*command, *(f"--set={option}" for option in options)], port, directory) as server:
        yield Peer(directory, ca, _PLACEHOLDER, _url(port), server)


# Bumping at the first step is Squid's cheapest way: it does not dial the origin to copy a certificate.
_SQUID = """
http_port 127.0.0.1:{port} ssl-bump tls-cert={directory}/signer.pem generate-host-certificates=on
sslcrtd_program {security_file_certgen}
unlinkd_program {unlinkd}
icon_directory {icons}
error_directory {directory}
mime_table /dev/null
sslcrtd_children 1
ssl_bump bump all
tls_outgoing_options cafile={origin_ca}
acl origin dstdomain -n {host}
acl placeholder req_header Authorization {placeholder}
http_access allow origin
http_access deny all
request_header_access Authorization deny placeholder
request_header_add Authorization "Bearer {secret}" placeholder
cache deny all
cache_mem 0
read_ahead_gap 256 KB
access_log stdio:{directory}/access.log
cache_log {directory}/cache.log
pid_filename none
pinger_enable off
dns_nameservers 127.0.0.1
visible_hostname localhost
max_filedescriptors 4096
shutdown_lifetime 0 seconds
"""


@contextmanager
def _squid(directory: Path, port: int, origin_ca: Path) -> Iterator[Peer]:
    ca = _make_ca(directory, "signer.pem")
    own = ("security_file_certgen", "unlinkd", "icons")
    names = {"host": HOST, "placeholder": _PLACEHOLDER, "secret": SECRET}
    names |= {name: str(tools.squid_file(name)) for name in own}
    settings = directory / "squid.conf"
    settings.write_text(_SQUID.format(port=port, directory=directory, origin_ca=origin_ca, **names))
    with serve(["squid", "-N", "-f", settings], port, directory) as server:
        yield Peer(directory, ca, _PLACEHOLDER, _url(port), server)


# Clients reach its proxy directly, which spares it the two socat relays of its sandbox.
_SRT = """
import {{ writeFileSync }} from "node:fs";
import {{ createServer }} from "node:net";
import {{ SandboxManager as manager }} from "{library}";

await manager.initialize({{
    network: {{
        allowedDomains: ["{host}", "127.0.0.1:443"],
        deniedDomains: [],
        tlsTerminate: {{}},
    }},
    filesystem: {{ denyRead: [], allowWrite: [], denyWrite: [] }},
    credentials: {{ envVars: [{{ name: "TOKEN", mode: "mask", injectHosts: ["{host}"] }}] }},
}});
writeFileSync("started.json", JSON.stringify({{
    token: manager.getSentinelRegistry().register("TOKEN", process.env.TOKEN, ["{host}"]),
    proxy: `http://srt:${{manager.getProxyAuthToken()}}@127.0.0.1:${{manager.getProxyPort()}}`,
    ca: manager.getMitmCA().certPath,
}}));
createServer((probe) => probe.destroy()).listen({port}, "127.0.0.1");
"""


@contextmanager
def _srt(directory: Path, port: int, origin_ca: Path) -> Iterator[Peer]:
    """It picks its own port, so `port` only tells that it is ready."""
    (directory / "proxy.mjs").write_text(_SRT.format(library=tools.SRT / "index.js", host=HOST, port=port))
    variables = {"TOKEN": SECRET, "NODE_EXTRA_CA_CERTS": str(origin_ca), "TMPDIR": str(directory)}
    with serve(["node", "proxy.mjs"], port, directory, **variables) as server:
        started = json.loads((directory / "started.json").read_text())
        yield Peer(directory, Path(started["ca"]), started["token"], started["proxy"], server)


def _make_ca(directory: Path, signer: str) -> Path:
    ca = trustme.CA()
    (directory / signer).write_bytes(ca.private_key_pem.bytes() + ca.cert_pem.bytes())
    ca.cert_pem.write_to_path(directory / "ca.pem")
    return directory / "ca.pem"


def _url(port: int) -> str:
    return f"http://127.0.0.1:{port}"


PEERS: dict[str, Start] = {
    DIRECT: _direct,
    GATE: partial(_plain_gate, services=1, secrets=1),
    LARGE_GATE: partial(_plain_gate, services=10_000, secrets=100),
    SCANNING_GATE: _scanning_gate,
    MITMDUMP: _mitmdump,
    SQUID: _squid,
    SRT: _srt,
}
