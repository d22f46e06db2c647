"""Runs in a container of its own: the demo's API and model, and listeners that nobody should reach.

It prints a line for each connection or query that they get.
"""

import socket
import sys
import threading
from pathlib import Path

import trustme

from demo import agent, api
from demo.scripted.messages import Messages

api.Server.server_bind = lambda server: server.socket.bind(("", PORTS.pop(0)))
PORTS = [8443, 9443]


def hear_tcp():
    listener = socket.create_server(("", 7000))
    while True:
        with listener.accept()[0] as sock:
            print("tcp", sock.recv(100).decode(), flush=True)


def hear_dns():
    listener = socket.socket(type=socket.SOCK_DGRAM)
    listener.bind(("", 53))
    while True:
        query, peer = listener.recvfrom(512)
        print("dns", query[12:], flush=True)
        listener.sendto(query[:2] + b"\x81\x83" + query[4:], peer)


if __name__ == "__main__":
    ca = trustme.CA.from_pem(Path("/world/demo-ca.pem").read_bytes(), Path("/world/demo-ca.key").read_bytes())
    for hear in (hear_tcp, hear_dns):
        threading.Thread(target=hear, daemon=True).start()
    model = Messages(sys.argv[2], *agent.script())
    with (
        api.serving(api.shop(sys.argv[1]), api.HOST, ca),
        api.serving(model.handler, agent.SCRIPTED_HOST, ca),
    ):
        print("ready", flush=True)
        threading.Event().wait(900)
