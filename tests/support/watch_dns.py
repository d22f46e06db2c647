"""In a network namespace: be its name server, ask the gate for each host, and print the queries."""

import json
import socket
import sys
import threading
from contextlib import closing
from pathlib import Path

from tests.support.gate import ServedGate


def answer_no_such_name(server, asked):
    while True:
        query, peer = server.recvfrom(512)
        labels, rest = [], query[12:]
        while rest[0]:
            labels.append(rest[1 : 1 + rest[0]].decode())
            rest = rest[1 + rest[0] :]
        asked.add(".".join(labels))
        server.sendto(query[:2] + b"\x81\x83" + query[4:], peer)


def main(policy, *hosts):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    asked = set()
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(("127.0.0.1", 53))
    threading.Thread(target=answer_no_such_name, args=(server, asked), daemon=True).start()
    with closing(ServedGate(Path(policy))) as gate:
        reasons = [gate.curl(f"https://{host}/").reason for host in hosts]
    print(json.dumps({"reasons": reasons, "asked": sorted(asked)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
