"""The parser process: reads one message from standard input, and prints its operations as JSON."""

import gc
import json
import os
import pickle
import sys

from exitgate.protocols.message import ProtocolRequest, UnreadableRequest
from exitgate.protocols.reader import read


def main() -> None:
    os.nice(10)
    gc.disable()
    protocol, (method, path, query, fields) = pickle.load(sys.stdin.buffer)
    message = ProtocolRequest(method, path, query, fields, sys.stdin.buffer.read())
    try:
        json.dump([[found.kind, found.name, found.terms] for found in read(protocol, message)], sys.stdout)
    except UnreadableRequest as cause:
        json.dump({"cause": str(cause), "reason": cause.reason}, sys.stdout)


main()
