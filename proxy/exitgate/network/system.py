"""What the resolver asks of the operating system."""

import asyncio
import errno
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from exitgate.network.guard import Address

HOSTS_FILE = Path("/etc/hosts")


async def lookup(name: str) -> list[str]:
    return await asyncio.wrap_future(start_lookup(lambda: spelling(name)))


def start_lookup(name: Callable[[], str]) -> Future[list[str]]:
    """`getaddrinfo` on a daemon thread: a pool's threads would hold up exit while a name server is silent."""
    answer: Future[list[str]] = Future()
    answer.set_running_or_notify_cancel()
    try:
        threading.Thread(target=_ask, args=(name, answer), daemon=True).start()
    except RuntimeError:
        raise OSError(errno.EAGAIN, "no thread could be started") from None
    return answer


def _ask(name: Callable[[], str], answer: Future[list[str]]) -> None:
    try:
        found = socket.getaddrinfo(name().encode(), None, type=socket.SOCK_STREAM)
        answer.set_result([str(entry[4][0]) for entry in found])
    except Exception as error:
        answer.set_exception(error)


def spelling(name: str, hosts_file: Path = HOSTS_FILE) -> str:
    """How to ask for a name so that no search domain turns it into another: with a final dot.

    A single label means nothing without the search domains, and the C library does not find a name
    with a final dot in the hosts file, so those two are asked for as they are.
    """
    return name if "." not in name or _listed(name, hosts_file) else f"{name}."


def _listed(name: str, hosts_file: Path) -> bool:
    try:
        lines = hosts_file.read_bytes().lower().splitlines()
    except OSError:
        return False
    wanted = name.encode()
    return any(wanted in line.partition(b"#")[0].split()[1:] for line in lines if wanted in line)


def is_local(address: Address) -> bool:
    """Whether the address is one of this machine's. Binding sends nothing. In doubt, it is."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
    return True
