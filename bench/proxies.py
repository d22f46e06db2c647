"""The gate beside other proxies, against nginx over TLS. docs/performance.md has the method.

`python -m bench.proxies --help` shows how to run a part of it.
"""

import argparse
import math
import resource
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from bench._proxies import loads, tools
from bench._proxies.loads import LOADS, Load
from bench._proxies.namespace import run_isolated
from bench._proxies.origin import origin
from bench._proxies.peers import DIRECT, GATE, LARGE_GATE, PEERS, SCANNING_GATE, SQUID, SRT, Peer
from bench._proxies.process import Wrong
from bench._proxies.report import Sample, Samples, memory_table, table, verdicts

_GATES = (GATE, LARGE_GATE, SCANNING_GATE)
_FETCH = {SQUID: tools.get_squid, SRT: tools.get_srt}
_PARTS = [*LOADS, "memory"]
_QUICK = ["kept", "new", "binary"]


def sample(load: Load, peer: Peer) -> Sample:
    server = peer.server
    if server:
        server.forget_peak()
    clock = server.cpu_seconds if server else float
    cpu, began = clock(), time.perf_counter()
    done = load.run(peer)
    wall = time.perf_counter() - began
    time.sleep(0.05)  # Closing connections is part of their cost.
    peak = server.peak_bytes() if server else 0
    spent = clock() - cpu if done.cpu is None else done.cpu
    return Sample(wall / done.amount, spent / done.amount, peak, done.waits or [])


def in_turns(load: Load, peers: Mapping[str, Peer], rounds: int) -> Samples:
    """After a round to warm up. Each round begins with the next peer, so that none is always first."""
    names = [name for name in peers if name in load.peers]
    samples: Samples = {name: [] for name in names}
    for turn in range((math.ceil(rounds * load.repeats) + 1) * len(names)):
        name = names[(turn + turn // len(names)) % len(names)]
        try:
            samples[name].append(sample(load, peers[name]))
        except Wrong as wrong:
            raise Wrong(f"{name}, in {load.title!r}: {wrong}") from None
        loads.tidy(peers[name])
    return {name: taken[1:] for name, taken in samples.items()}


@contextmanager
def started(names: list[str], directory: Path, origin_ca: Path) -> Iterator[dict[str, Peer]]:
    with ExitStack() as running:
        peers = {}
        for name in names:
            home, port = Path(tempfile.mkdtemp(dir=directory)), 8001 + list(PEERS).index(name)
            try:
                peer = running.enter_context(PEERS[name](home, port, origin_ca))
                if not loads.masks(peer) and name in _GATES:
                    raise Wrong("it did not mask an echo of the secret")
                peers[name] = replace(peer, name=name)
            except Wrong as wrong:
                if name in _GATES:
                    raise Wrong(f"{name}: {wrong}") from None
                print(f"Leaving out {name}: {wrong}")
        yield peers


def compare(options: argparse.Namespace, origin_ca: Path) -> dict[str, Samples]:
    results = {}
    needed = {peer for name, load in LOADS.items() if name in options.loads for peer in load.peers}
    with started([name for name in options.peers if name in needed], options.inside, origin_ca) as peers:
        for name, load in LOADS.items():
            if name in options.loads and (samples := in_turns(load, peers, options.rounds)):
                results[name] = samples
                print(table(load.title, load.unit, samples), flush=True)
    return results


def weigh(options: argparse.Namespace, origin_ca: Path) -> None:
    """In new processes, since one that has worked would fill memory that it had freed."""
    names = [name for name in options.peers if name not in (DIRECT, SCANNING_GATE)]
    for streaming in (False, True):
        with started(names, options.inside, origin_ca) as peers:
            footprints = {name: loads.footprint(peer, streaming=streaming) for name, peer in peers.items()}
        if footprints:
            print(memory_table(footprints, streaming=streaming), flush=True)


def measure(options: argparse.Namespace) -> int:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    with origin(options.inside / "origin") as origin_ca:
        results = compare(options, origin_ca)
        if "memory" in options.loads:
            weigh(options, origin_ca)
    judged = list(verdicts(results))
    print("", *(f"{verdict:8}{text}" for verdict, text in judged), sep="\n")
    return int(any(verdict == "MISSED" for verdict, _ in judged))


def prepare(options: argparse.Namespace) -> int:
    """Fetches what is missing, and starts this program again in a namespace."""
    tools.put_on_path()
    tools.get_basics()
    peers = list(options.peers)
    for name in _FETCH.keys() & peers:
        try:
            _FETCH[name]()
        except tools.Unavailable as why:
            print(f"Leaving out {name}: {why}.", flush=True)
            peers.remove(name)
    if not peers:
        raise Wrong("there is nothing left to measure")
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        again = [sys.executable, "-m", "bench.proxies", *sys.argv[1:], "--inside", directory]
        return run_isolated([*again, "--peers", *peers], Path(directory))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.proxies")
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--loads", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--rounds", type=int, choices=range(1, 51), default=5, metavar="1..50")
    parser.add_argument("--quick", action="store_true", help="by default, three rounds of three loads")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    if parser.parse_args().quick:
        parser.set_defaults(rounds=3, loads=_QUICK)
    options = parser.parse_args()
    try:
        return measure(options) if options.inside else prepare(options)
    except (Wrong, tools.Unavailable) as error:
        print(f"The benchmark failed: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
