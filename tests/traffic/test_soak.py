"""Mixed traffic, with reloads and rotations. `make stress` runs it at full size."""

import asyncio
import json
import resource
import subprocess
import time
from collections import Counter
from pathlib import Path

import uvloop

from tests.support.gate import EXITGATE, SECRET, eventually, write_policy
from tests.traffic.soak import DENIED, BusyOrigin, Clients, kind_of


def usage(gate):
    process = Path(f"/proc/{gate.process.pid}")
    pages = int((process / "statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6, len(list((process / "fd").iterdir()))


async def soak(serve_gate, origin, count, connections, idle_seconds):
    route = await origin.start()
    services = {"api": {"hosts": ["api.test"], "secrets": ["TOKEN"], **route}}
    services["other"] = {"hosts": ["other.test"], **route}
    flags = ("--audit-rotate-size", f"{count // 20}kB", "--idle-timeout", str(idle_seconds))
    gate = serve_gate(services, *flags)
    at_rest = usage(gate)
    (drafts := gate.directory / "drafts").mkdir()
    clients, samples = Clients(gate, iter(range(count))), []
    over_http2 = [number for number in range(count, count + count // 10) if kind_of(number) == "echo"]
    work = asyncio.gather(
        asyncio.to_thread(clients.ask_over_http2, over_http2),
        *(clients.keep_asking() for _ in range(connections)),
    )
    while not work.done():
        samples.append((clients.done / count, *usage(gate)))
        services["passing"] = {"hosts": [f"v{len(samples)}.test"], "allow": "read"}
        write_policy(drafts, services).replace(gate.policy_file)
        await asyncio.wait([work], timeout=idle_seconds / 3)
    await work
    origin.close()
    return gate, at_rest, samples, [*range(count), *over_http2]


def test_nothing_is_lost_nothing_leaks_and_nothing_grows(serve_gate, request):
    full = request.config.getoption("--full-size")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    origin, began = BusyOrigin(), time.monotonic()
    sizes = (200_000, 1000, 20) if full else (800, 30, 3)
    gate, at_rest, samples, numbers = uvloop.run(soak(serve_gate, origin, *sizes))
    seconds = time.monotonic() - began
    if full:  # It takes as long as the pool keeps an idle connection.
        eventually(lambda: usage(gate)[1] <= at_rest[1] + 2, 90)
    gate.process.terminate()
    assert gate.process.wait() == 0 and "internal error" not in gate.stderr

    logs = sorted(gate.state.directory.glob("audit.jsonl*"))
    events, verdicts, open_exchanges = Counter(), {}, Counter()
    for line in (line for log in logs for line in log.read_text().splitlines()):
        assert SECRET not in line
        record = json.loads(line)
        events[record.get("outcome", record["event"])] += 1
        if record["event"] == "request":
            assert verdicts.setdefault(int(record["path"][1:]), record["id"]) == record["id"]
            assert (record["verdict"] == "deny") == (kind_of(int(record["path"][1:])) in DENIED), record
            open_exchanges[record["id"]] += record["verdict"] == "allow"
        elif record["event"] == "response":
            open_exchanges[record["id"]] -= 1
    assert sorted(verdicts) == numbers and not any(open_exchanges.values())
    assert not any(kind_of(number) in DENIED for number in origin.seen)
    assert origin.leaks == 0 and SECRET not in gate.stderr
    assert len(logs) > 5 and events["loaded"] and not events["rejected"]
    subprocess.run([EXITGATE, "audit", "verify", "--strict", "--state", gate.state.directory], check=True)

    print(f"\n{len(numbers):,} requests in {seconds:.0f} s, {events['loaded']} reloads, {len(logs)} files")
    if full:
        peaks = [
            [
                max(each[column] for each in samples if quarter <= each[0] * 4 < quarter + 1)
                for quarter in range(4)
            ]
            for column in (1, 2)
        ]
        print("By quarter, MB:", *map(round, peaks[0]), "and descriptors:", *peaks[1])
        assert all(max(series[2:]) < 1.1 * max(series[:2]) for series in peaks)
