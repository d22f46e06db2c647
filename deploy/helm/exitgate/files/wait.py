"""Waits until the shared gate answers at the address that the agent will be given."""

import socket
import sys
import time

host, _, port = sys.argv[1].rpartition(":")
if "$" in host:
    sys.exit("This pod started before its node knew of the gate's Service. Make the Job again.")
if (":" in host) != host.startswith("["):
    sys.exit(f"The gate's Service is at {host}: set shared.ipv6={str(':' in host).lower()}.")
deadline = time.monotonic() + 600
while time.monotonic() < deadline:
    try:
        socket.create_connection((host.strip("[]"), int(port)), 2).close()
        sys.exit()
    except OSError as error:
        print(f"Waiting for the gate at {sys.argv[1]}: {error}", flush=True)
        time.sleep(2)
sys.exit("The gate did not answer in ten minutes.")
