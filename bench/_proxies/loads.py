"""The work that is sent through each peer. A load raises `Wrong` unless every reply was right."""

import itertools
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench._proxies import content, conversation, tools
from bench._proxies.client import converse, latencies, while_open
from bench._proxies.namespace import HOST
from bench._proxies.origin import EVENTS, SECRET
from bench._proxies.peers import (
    BIN,
    GATE,
    LARGE_GATE,
    MITMDUMP,
    PEERS,
    SCANNING_GATE,
    SRT,
    Peer,
    check_model_calls,
)
from bench._proxies.process import Wrong, environment, output

CLIENTS = 8
AGENTS, TURNS = 3, 2
_SEEDS = itertools.count()
"""No conversation comes twice."""
OPEN_CONNECTIONS = 200
"""Below the number at which sandbox-runtime refuses more."""
URL = f"https://{HOST}"


@dataclass(frozen=True, slots=True)
class Done:
    amount: float
    """In the load's unit."""
    waits: list[float] | None = None
    cpu: float | None = None
    """The proxy's seconds, if only a part of the load counts."""


@dataclass(frozen=True, slots=True)
class Load:
    title: str
    unit: str
    run: Callable[[Peer], Done]
    peers: tuple[str, ...] = tuple(name for name in PEERS if name not in (LARGE_GATE, SCANNING_GATE))
    repeats: float = 1
    """How many rounds it has for each that is asked for. One that no target judges needs fewer."""


def _requests(peer: Peer, *, clients: int, connections: int, requests: int, body: bytes = b"") -> Done:
    waits = latencies(peer, clients=clients, connections=connections, requests=requests, body=body)
    return Done(len(waits), waits)


def _multiplexed(peer: Peer, *, requests: int) -> Done:
    options = ["--http2", "--parallel", "--parallel-max", str(CLIENTS), "--no-progress-meter"]
    bodies = output(_curl(peer, *options, f"{URL}/api/items/[1-{requests}]?page=2"), peer.directory)
    if len(bodies) != requests * len(content.SMALL):
        raise Wrong(f"{len(bodies)} bytes came in {requests} replies")
    return Done(requests)


def footprint(peer: Peer, *, streaming: bool) -> tuple[int, float]:
    """Resident bytes at rest, and what each open connection adds."""
    assert peer.server
    rest = peer.server.resident_bytes()
    busy = while_open(peer, peer.server.resident_bytes, connections=OPEN_CONNECTIONS, streaming=streaming)
    return rest, (busy - rest) / OPEN_CONNECTIONS


def _curl(peer: Peer, *arguments: str) -> list[str]:
    options = ["--silent", "--show-error", "--fail", "--max-time", "100", "--cacert", str(peer.ca)]
    header = f"Authorization: Bearer {peer.token}"
    return ["curl", *options, "--proxy", peer.proxy, "--header", header, *arguments]


def _download(peer: Peer, *, name: str, version: str) -> Done:
    report = ["--output", "/dev/null", "--write-out", "%{http_code} %{size_download}"]
    said = output(_curl(peer, version, *report, f"{URL}/api/{name}"), peer.directory)
    if said != b"200 %d" % content.LARGE_BYTES:
        raise Wrong(f"the download's status and size were {said.decode()}")
    return Done(content.LARGE_BYTES / 1e9)


def _events(peer: Peer) -> Done:
    """CPU counts from the first event to the last but one, so that the connections' does not."""
    clock = peer.server.cpu_seconds if peer.server else float
    waits, readings = [], []
    command = _curl(peer, "--no-buffer", f"{URL}/events")
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(peer.directory, {})) as curl:
        assert curl.stdout
        for line in filter(bytes.strip, curl.stdout):
            waits.append(time.monotonic() - float(line.removeprefix(b"data: ")))
            if len(waits) in (1, EVENTS - 1):
                readings.append(clock())
    if curl.returncode or len(waits) != EVENTS:
        raise Wrong(f"{len(waits)} of {EVENTS} events came, and curl exited with {curl.returncode}")
    return Done(EVENTS - 2, waits, readings[1] - readings[0])


def _agents(peer: Peer) -> Done:
    """The first agent has a key in its transcript."""

    def arriving(transcript: bytes) -> bytes:
        key = conversation.LEAKED_KEY.encode()
        return transcript.replace(key, b"REDACTED-BY-EXITGATE".ljust(len(key), b"*")) if scans else transcript

    scans = peer.name == SCANNING_GATE
    agents = [conversation.transcripts(next(_SEEDS), leaks=number == 0) for number in range(AGENTS)]
    converse(peer, [list(itertools.islice(agent, TURNS)) for agent in agents], arriving)
    if scans:
        time.sleep(0.1)  # For the last record.
        check_model_calls(peer, turns=AGENTS * TURNS, leaks=TURNS)
    return Done(AGENTS * TURNS)


def _clone(peer: Peer) -> Done:
    git = [
        "git",
        "-c",
        "http.proxyAuthMethod=basic",
        "-c",
        f"http.extraHeader=Authorization: Bearer {peer.token}",
    ]
    command = [*git, "clone", "--quiet", f"{URL}/work.git", "made"]
    output(command, peer.directory, https_proxy=peer.proxy, GIT_SSL_CAINFO=peer.ca)
    return _count(peer, "*-*", content.COMMITS * content.FILES_A_COMMIT)


def _install(peer: Peer) -> Done:
    options = ["--quiet", "--no-cache-dir", "--disable-pip-version-check", "--retries", "0"]
    source = ["--index-url", f"{URL}/simple", "--cert", str(peer.ca)]
    command = [BIN / "pip", "install", *options, *source, "--target", "made", *content.PACKAGES]
    output(command, peer.directory, https_proxy=peer.proxy, PIP_CONFIG_FILE="/dev/null")
    return _count(peer, "*/data", len(content.PACKAGES))


def _count(peer: Peer, pattern: str, expected: int) -> Done:
    if (found := len(list((peer.directory / "made").glob(pattern)))) != expected:
        raise Wrong(f"{found} of {expected} files came")
    return Done(1)


def tidy(peer: Peer) -> None:
    shutil.rmtree(peer.directory / "made", ignore_errors=True)


def masks(peer: Peer) -> bool:
    """Whether an origin's echo of the secret is kept from the client."""
    echo = output(_curl(peer, f"{URL}/api/echo"), peer.directory).decode()
    if echo not in (f"Bearer {SECRET}", f"Bearer {'*' * len(SECRET)}"):
        raise Wrong(f"the origin was sent {echo!r}")
    return SECRET not in echo


def _start(peer: Peer) -> Done:
    """A sandbox that allows nothing, with its proxy."""
    work, settings = peer.directory / "work", peer.directory / "settings.json"
    work.mkdir(exist_ok=True)
    settings.write_text(_NOTHING_ALLOWED)
    commands = {
        GATE: [BIN / "exitgate", "run", "--state", peer.directory / "run-state"],
        SRT: ["node", tools.SRT / "cli.js", "--settings", settings],
    }
    output([*commands[peer.name], "--", "true"], work, HOME=peer.directory)
    return Done(1)


def _start_hiding(peer: Peer) -> Done:
    """The same, in a repository of 50,000 files, with one pattern that hides ten of them."""
    work, settings = peer.directory / "repository", peer.directory / "hiding.json"
    if not work.exists():  # In the round that warms up.
        _make_repository(work)
        settings.write_text(_NOTHING_ALLOWED.replace('"denyRead": []', '"denyRead": ["**/*.pem"]'))
    commands = {
        GATE: [BIN / "exitgate", "run", "--state", peer.directory / "run-state", "--hide", "**/*.pem"],
        SRT: ["node", tools.SRT / "cli.js", "--settings", settings],
    }
    if not (peer.directory / "checked").exists():
        if b"key" in output([*commands[peer.name], "--", "sh", "-c", _READ_KEYS], work, HOME=peer.directory):
            raise Wrong("a file that the pattern matches could be read")
        (peer.directory / "checked").touch()
    output([*commands[peer.name], "--", "true"], work, HOME=peer.directory)
    return Done(1)


def _make_repository(work: Path) -> None:
    for number in range(50_000):
        directory = work / f"package{number // 500}" / f"module{number // 10}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"file{number}.{'py' if number % 5000 else 'pem'}").write_text("key")
    output(["git", "init", "--quiet"], work, HOME=work.parent)


_READ_KEYS = "cat package0/module0/file0.pem package90/module4500/file45000.pem 2>/dev/null; true"
_NOTHING_ALLOWED = """{
    "network": {"allowedDomains": [], "deniedDomains": []},
    "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
}"""


def _at_scale(unit: str, run: Callable[[Peer], Done], repeats: int) -> Load:
    title = f"One service against 10,000 and 100 secrets, by the {unit}"
    return Load(title, unit, run, (GATE, LARGE_GATE), repeats)


LOADS = {
    "kept": Load(
        f"Kept-alive requests, {CLIENTS} at a time",
        "request",
        partial(_requests, clients=CLIENTS, connections=1, requests=150),
    ),
    "single": Load(
        "Kept-alive requests, one at a time",
        "request",
        partial(_requests, clients=1, connections=1, requests=500),
        repeats=0.5,
    ),
    "multiplexed": Load(
        f"Kept-alive requests, {CLIENTS} at a time, offering HTTP/2",
        "request",
        partial(_multiplexed, requests=600),
        repeats=0.5,
    ),
    "new": Load(
        f"New connections with one GET each, {CLIENTS} at a time",
        "connection",
        partial(_requests, clients=CLIENTS, connections=20, requests=1),
    ),
    "post": Load(
        f"New connections with one POST each, {CLIENTS} at a time",
        "connection",
        partial(_requests, clients=CLIENTS, connections=20, requests=1, body=b'{"title": "Mend it"}'),
    ),
    "binary": Load("Download of random bytes", "GB", partial(_download, name="binary", version="--http1.1")),
    "text": Load("Download of JSON", "GB", partial(_download, name="text", version="--http1.1")),
    "http2": Load(
        "Download of random bytes, offering HTTP/2",
        "GB",
        partial(_download, name="binary", version="--http2"),
    ),
    "events": Load("An event stream", "event", _events),
    "agent": Load(
        f"{AGENTS} coding agents: a 200 kB transcript, and a reply of {conversation.REPLY_EVENTS} events",
        "turn",
        _agents,
        (SCANNING_GATE, MITMDUMP),
    ),
    "git": Load("git clone of 20 MB", "run", _clone, repeats=0.5),
    "pip": Load(f"pip install of {len(content.PACKAGES)} wheels", "run", _install, repeats=0.5),
    "start": Load("Starting a sandbox to run `true`", "start", _start, (GATE, SRT), 3),
    "start-hiding": Load(
        "Starting a sandbox that hides a pattern in 50,000 files", "start", _start_hiding, (GATE, SRT), 3
    ),
    # Many short rounds, since a tenth is less than one round differs from the next on a shared machine.
    "kept-10k": _at_scale("request", partial(_requests, clients=2, connections=1, requests=150), 8),
    "new-10k": _at_scale("connection", partial(_requests, clients=2, connections=20, requests=1), 8),
    "binary-10k": _at_scale("GB", partial(_download, name="binary", version="--http1.1"), 3),
}
