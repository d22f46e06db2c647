"""What jobs, budgets and many clients add to a request. docs/performance.md has the method."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import redis

import exitgate
from bench._proxies import client, tools
from bench._proxies.namespace import HOST, run_isolated
from bench._proxies.origin import SECRET, origin
from bench._proxies.peers import BIN, Peer
from bench._proxies.process import Server, Wrong, output, serve

PLAIN, CLIENTS, JOB, BUDGET, JOBS = "one client", "1,000 clients", "a job", "a job with budgets", "many jobs"
SHARED, _STORE_PORT = "the same on Redis", 6379
BODY = json.dumps({"messages": [{"text": f"line {n} of a long transcript"} for n in range(2600)]}).encode()
_LOADS = {"a request": b"", f"a request with {len(BODY) // 1000} kB": BODY}
_RATIOS = [
    (JOB, PLAIN, 1.25),
    (BUDGET, PLAIN, 1.25),
    (JOBS, BUDGET, 1.2),
    (CLIENTS, PLAIN, 1.2),
    (SHARED, BUDGET, 1.5),
]
_AT_ONCE = 8
_MOST_MEGABYTES, _FEWEST_STARTS = 200, 200


def policy(origin_ca: Path, clients: dict[str, Any], *, jobs: bool) -> str:
    """The secret may be in a body, so that bodies are searched."""
    source = {"from_job": True} if jobs else {"env": "TOKEN"}
    area = "${area}" if jobs else "items"
    service = {"hosts": [HOST], "allow": [f"GET,POST /api/{area}/**"], "deny": ["/api/admin/**"]}
    service |= {"secrets": ["TOKEN"], "private": ["127.0.0.1/32"], "ca_file": str(origin_ca)}
    secrets = {"TOKEN": {**source, "in": ["header:authorization", "body:token"]}}
    return json.dumps({"version": 1, "secrets": secrets, "services": {"api": service}, "clients": clients})


@contextmanager
def gate(directory: Path, port: int, *flags: str, **variables: str) -> Iterator[Peer]:
    command = [BIN / "exitgate", "serve", "-p", "policy.yaml", "--state", "state", *flags]
    with serve([*command, "--listen", f"127.0.0.1:{port}"], port, directory, **variables) as server:
        yield Peer(directory, directory / "state/ca.pem", "", f"http://127.0.0.1:{port}", server)
    output([BIN / "exitgate", "audit", "verify", "--state", "state"], directory)


@contextmanager
def plain_clients(directory: Path, port: int, origin_ca: Path, count: int) -> Iterator[list[Peer]]:
    clients = {f"c{n}": {"token": {"env": f"C{n}"}, "services": ["api"]} for n in range(count)}
    (directory / "policy.yaml").write_text(policy(origin_ca, clients, jobs=False))
    tokens = {f"C{n}": f"made-up-token-{n:05}-of-a-client" for n in range(count)}
    flags = ["-p", "policy.yaml", "--state", "state", "--client", "c0", "--format", "json"]
    given = json.loads(output([BIN / "exitgate", "env", *flags], directory))
    with gate(directory, port, TOKEN=SECRET, **tokens) as peer:
        yield [replace(peer, token=given["TOKEN"], proxy=peer.proxy.replace("//", f"//c0:{tokens['C0']}@"))]


@contextmanager
def jobs(
    directory: Path,
    port: int,
    origin_ca: Path,
    count: int,
    rates: list[float],
    *,
    budgets: bool,
    store: str | None = None,
) -> Iterator[list[Peer]]:
    """Each job has made a request, so the gate holds all that it ever will of it."""
    budget = {"requests": 10**8, "upload": "1TB"}
    fixer: dict[str, Any] = {"services": ["api"], "jobs": {"params": ["area"], "max_ttl": "2h"}}
    if budgets:
        fixer["budget"], fixer["jobs"]["budget"] = {**budget, "per": "day"}, budget
    (directory / "policy.yaml").write_text(policy(origin_ca, {"fixer": fixer}, jobs=True))
    with gate(directory, port, *(["--store", store] if store else [])) as peer:
        starter, began = (
            exitgate.Jobs(directory / "policy.yaml", state=directory / "state", store=store),
            time.perf_counter(),
        )
        started = [
            starter.start("fixer", params={"area": "items"}, secrets={"TOKEN": SECRET}, proxy=peer.proxy)
            for _ in range(count)
        ]
        rates.append(count / (time.perf_counter() - began))
        peers = [replace(peer, token=job.env["TOKEN"], proxy=job.env["HTTPS_PROXY"]) for job in started]
        for first in range(0, count, _AT_ONCE):
            client.latencies_of(peers[first : first + _AT_ONCE], connections=1, requests=1)
        yield peers


def cpu_a_request(peers: Sequence[Peer], turn: int, body: bytes) -> float:
    """Of many jobs, each turn takes others."""
    chosen, server = [peers[(turn * _AT_ONCE + n) % len(peers)] for n in range(_AT_ONCE)], peers[0].server
    assert server
    requests = 10 if body else 40
    return client.when_warm(chosen, server.cpu_seconds, requests=requests, body=body) / _AT_ONCE / requests


def compare(gates: dict[str, list[Peer]], rounds: int) -> Iterator[tuple[bool, str]]:
    names = list(gates)
    for title, body in _LOADS.items():
        samples: dict[str, list[float]] = {name: [] for name in names}
        for turn in range(rounds):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                samples[name].append(cpu_a_request(gates[name], turn, body))
        costs = ", ".join(f"{name} {statistics.median(samples[name]) * 1000:.2f}" for name in names)
        print(f"CPU for {title}, in ms: {costs}", flush=True)
        for name, base, most in _RATIOS:
            ratio = statistics.median(a / b for a, b in zip(samples[name], samples[base], strict=True))
            yield ratio <= most, f"{title}: {name} over {base} is {ratio:.2f}, at most {most}"


def round_trips(peer: Peer, store: Server, requests: int = 300) -> tuple[bool, str]:
    """One request at a time, so that none shares a trip. The store's own watch is taken off."""
    server = redis.Redis("127.0.0.1", _STORE_PORT, protocol=2)

    def count(work: Callable[[], object]) -> tuple[int, float, float]:
        reads, cpu, began = server.info()["total_reads_processed"], store.cpu_seconds(), time.perf_counter()
        work()
        return (
            server.info()["total_reads_processed"] - reads,
            store.cpu_seconds() - cpu,
            time.perf_counter() - began,
        )

    busy, cpu, seconds = count(lambda: client.latencies(peer, clients=1, connections=1, requests=requests))
    idle, _, _ = count(lambda: time.sleep(seconds))
    trips = (busy - idle) / requests
    print(f"The store's CPU for a request, in ms: {cpu / requests * 1000:.2f}")
    return round(trips, 1) <= 1, f"{trips:.1f} round trips to the store for a request, at most 1"


def measure(options: argparse.Namespace) -> int:
    homes, rates = (Path(tempfile.mkdtemp(dir=options.inside)) for _ in range(7)), []
    with origin(options.inside / "origin") as ca, ExitStack() as running:
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        store = running.enter_context(
            serve(["redis-server", "--bind", "127.0.0.1", *durable], _STORE_PORT, next(homes))
        )
        starts = {
            SHARED: jobs(next(homes), 8006, ca, 1, [], budgets=True, store="redis://127.0.0.1"),
            PLAIN: plain_clients(next(homes), 8001, ca, 1),
            CLIENTS: plain_clients(next(homes), 8002, ca, 1000),
            JOB: jobs(next(homes), 8003, ca, 1, [], budgets=False),
            BUDGET: jobs(next(homes), 8004, ca, 1, [], budgets=True),
            JOBS: jobs(next(homes), 8005, ca, options.jobs, rates, budgets=True),
        }
        gates = {name: running.enter_context(start) for name, start in starts.items()}
        judged = list(compare(gates, options.rounds))
        judged.append(round_trips(gates[SHARED][0], store))
        megabytes = gates[JOBS][0].server.peak_bytes() / 1e6
    judged.append((megabytes < _MOST_MEGABYTES, f"{megabytes:.0f} MB with {options.jobs:,} jobs"))
    judged.append((rates[0] >= _FEWEST_STARTS, f"{rates[0]:,.0f} jobs start in a second"))
    print("", *(f"{'met' if met else 'MISSED':8}{text}" for met, text in judged), sep="\n")
    return int(not all(met for met, _ in judged))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.jobs")
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        if options.inside:
            return measure(options)
        tools.put_on_path()
        tools.get_basics()
        tools.get_redis()
        with tempfile.TemporaryDirectory(prefix="bench-") as directory:
            again = [sys.executable, "-m", "bench.jobs", *sys.argv[1:], "--inside", directory]
            return run_isolated(again, Path(directory))
    except (Wrong, tools.Unavailable) as error:
        print(f"The benchmark failed: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
