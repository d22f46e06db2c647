"""What reading usage adds to the gate's CPU for an event. docs/performance.md has the method."""

import json
import socket
import statistics
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from ssl import PROTOCOL_TLS_SERVER, SSLContext

import trustme

from bench._proxies.peers import BIN
from bench._proxies.process import Server, Wrong, output, serve

EVENTS, EVENT_SECONDS, ROUNDS, MOST = 100, 0.005, 15, 1.1
_DELTA = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " a few words"}}
_CHUNK = {"id": "chatcmpl-" + "x" * 29, "object": "chat.completion.chunk", "created": 1, "model": "gpt-5"}
_CHOICE = {"index": 0, "delta": {"content": " word"}, "logprobs": None, "finish_reason": None}
STREAMS = {
    "messages": (_DELTA, {"type": "message", "usage": {"input_tokens": 9, "output_tokens": EVENTS}}),
    "completions": (
        _CHUNK | {"choices": [_CHOICE], "usage": None},
        _CHUNK | {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": EVENTS}},
    ),
}
STREAMS["gzip"] = STREAMS["messages"]


class Vendor(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        usual, last = STREAMS[self.path.rpartition("/")[2]]
        events = [f"data: {json.dumps(each)}\n\n".encode() for each in [usual] * (EVENTS - 1) + [last]]
        self.send_response_only(200)
        if self.path.endswith("gzip"):
            self.send_header("Content-Encoding", "gzip")
            packer = zlib.compressobj(wbits=31)
            events = [packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) for event in events]
            events[-1] += packer.flush()
        self.send_header("Content-Length", str(sum(map(len, events))))
        self.end_headers()
        for event in events:
            time.sleep(EVENT_SECONDS)
            self.wfile.write(event)


def start_vendor(directory: Path) -> int:
    ca, context = trustme.CA(), SSLContext(PROTOCOL_TLS_SERVER)
    ca.issue_cert("api.test").configure_cert(context)
    ca.cert_pem.write_to_path(directory / "vendor.pem")
    vendor = ThreadingHTTPServer(("127.0.0.1", 0), Vendor)
    vendor.socket = context.wrap_socket(vendor.socket, server_side=True)
    threading.Thread(target=vendor.serve_forever, daemon=True).start()
    return vendor.server_port


def microseconds(gate: Server, port: int, directory: Path, path: str) -> float:
    """Of the gate's CPU, for an event."""
    before = gate.cpu_seconds()
    curl = ["curl", "-fsS", "--proxy", f"127.0.0.1:{port}", "--cacert", "state/ca.pem"]
    output([*curl, "--json", '{"model": "gpt-5"}', f"https://api.test{path}"], directory)
    time.sleep(0.05)  # For its record.
    return (gate.cpu_seconds() - before) / EVENTS * 1e6


def ratios(directory: Path) -> Iterator[float]:
    service = {"hosts": ["api.test"], "allow": ["model /read/*", "POST /plain/*"], "ca_file": "vendor.pem"}
    service["connect_to"] = f"127.0.0.1:{start_vendor(directory)}"
    (directory / "policy.yaml").write_text(json.dumps({"version": 1, "services": {"api": service}}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["-p", "policy.yaml", "--state", "state", "--audit", "log", "--listen", f"127.0.0.1:{port}"]
    with serve([BIN / "exitgate", "serve", *flags], port, directory) as gate:
        for name in STREAMS:
            paths = f"/plain/{name}", f"/read/{name}"
            rounds = [[microseconds(gate, port, directory, path) for path in paths] for _ in range(ROUNDS)]
            plain, read = map(statistics.median, zip(*rounds, strict=True))
            ratio = statistics.median(with_usage / without for without, with_usage in rounds)
            print(
                f"{name}: {plain:.0f} µs an event, {read:.0f} with usage: {ratio:.2f} times (at most {MOST})"
            )
            yield ratio
    records = map(json.loads, (directory / "log").read_text().splitlines())
    if sum(record.get("estimated") is False for record in records) != ROUNDS * len(STREAMS):
        raise Wrong("the usage of some calls was not read")


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        return int(max(ratios(Path(directory))) > MOST)


if __name__ == "__main__":
    sys.exit(main())
