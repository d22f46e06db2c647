"""The gate beside other proxies, against nginx over TLS. docs/performance.md has the method.

`python -m bench.proxies --help` shows how to run a part of it.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench._proxies import loads, tools
from bench._proxies.loads import LOADS, Done
from bench._proxies.namespace import run_isolated
from bench._proxies.origin import origin
from bench._proxies.peers import GATE, LARGE_GATE, PEERS, SQUID, SRT, Peer
from bench._proxies.process import Server, Wrong
from bench._proxies.report import Sample, Samples, table, verdicts

_GATES = (GATE, LARGE_GATE)
_INSTALL = {SQUID: tools.install_squid, SRT: tools.install_srt}


def sample(run: Callable[[], Done], server: Server | None) -> Sample:
    if server:
        server.forget_peak()
    clock = server.cpu_seconds if server else float
    cpu, began = clock(), time.perf_counter()
    done = run()
    wall = time.perf_counter() - began
    time.sleep(0.05)  # Closing connections is part of their cost.
    peak = server.peak_bytes() if server else 0
    return Sample(wall / done.amount, (clock() - cpu) / done.amount, peak, done.waits or [])


def in_turns(load: str, peers: Mapping[str, Peer], rounds: int) -> Samples:
    """After a round to warm up. Each round begins with the next peer, so that none is always first."""
    names = [name for name in peers if load != "start" or name in (GATE, SRT)]
    samples: Samples = {name: [] for name in names}
    for turn in range((rounds + 1) * len(names)):
        name = names[(turn + turn // len(names)) % len(names)]
        peer = peers[name]
        try:
            if load == "start":
                samples[name].append(sample(partial(loads.start, name, peer), None))
            else:
                samples[name].append(sample(partial(LOADS[load].run, peer), peer.server))
        except Wrong as wrong:
            raise Wrong(f"{name}, in the load {load!r}: {wrong}") from None
        loads.tidy(peer)
    return {name: taken[1:] for name, taken in samples.items()}


def start_peers(names: list[str], directory: Path, running: ExitStack) -> dict[str, Peer]:
    origin_ca = running.enter_context(origin(directory / "origin"))
    peers = {}
    for port, name in enumerate(names, 8001):
        (home := directory / str(port)).mkdir()
        try:
            peer = running.enter_context(PEERS[name](home, port, origin_ca))
            if not loads.masks(peer) and name in _GATES:
                raise Wrong("it did not mask an echo of the secret")
            peers[name] = peer
        except Wrong as wrong:
            if name in _GATES:
                raise Wrong(f"{name}: {wrong}") from None
            print(f"Leaving out {name}: {wrong}")
    return peers


def measure(options: argparse.Namespace) -> int:
    results = {}
    with ExitStack() as running:
        peers = start_peers(options.peers, options.inside, running)
        for load in options.loads:
            if samples := in_turns(load, peers, options.rounds):
                title, unit = (LOADS[load].title, LOADS[load].unit) if load in LOADS else ("Start", "run")
                results[load] = samples
                print(table(title, unit, samples), flush=True)
    judged = list(verdicts(results))
    print("", *(f"{verdict:8}{text}" for verdict, text in judged), sep="\n")
    return int(any(verdict == "MISSED" for verdict, _ in judged))


def prepare(options: argparse.Namespace) -> int:
    """Installs what is missing, and starts this program again in a namespace."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    tools.install_basics()
    peers = list(options.peers)
    for name in _INSTALL.keys() & peers:
        try:
            _INSTALL[name]()
        except tools.Unavailable as why:
            print(f"Leaving out {name}: {why}.", flush=True)
            peers.remove(name)
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        again = [sys.executable, "-m", "bench.proxies", *sys.argv[1:], "--inside", directory]
        return run_isolated([*again, "--peers", *peers], Path(directory))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.proxies")
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--loads", nargs="+", choices=[*LOADS, "start"], default=[*LOADS, "start"])
    parser.add_argument("--rounds", type=int, choices=range(1, 51), default=7, metavar="1..50")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        return measure(options) if options.inside else prepare(options)
    except (Wrong, tools.Unavailable) as error:
        print(f"The benchmark failed: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
