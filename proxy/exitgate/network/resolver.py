"""From a judged target to the addresses that may be dialled.

No query is made unless `before_lookup` has returned. Answers are cached, and the guard's verdicts are not,
because two routes may share a name.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from ipaddress import ip_address, ip_network

from exitgate.network import guard, system
from exitgate.network.guard import Address
from exitgate.policy.hosts import Target
from exitgate.policy.model import Route
from exitgate.quota import Quota
from exitgate.reasons import Reason, Refusal

CACHE_SECONDS = 10.0
MAX_NAMES = 1024
MAX_LOOKUPS = 256
"""Each holds a thread until the system gives it up. One client gets half."""

type Lookup = Callable[[str], Awaitable[Sequence[str]]]
"""Gives a name's addresses, best first, or raises OSError."""


class Resolver:
    def __init__(
        self,
        own: Collection[tuple[str, int]],
        lookup: Lookup | None = None,
        *,
        control_port: int | None = None,
        timeout: float = 10.0,
        clock: Callable[[], float] = time.monotonic,
        is_local: Callable[[Address], bool] = system.is_local,
    ) -> None:
        """`own` holds the IP address and port of each of the gate's listeners, as they were bound."""
        self._own = [(guard.plain(ip_address(host)), port) for host, port in own]
        self._wildcard_ports = {port for address, port in self._own if address.is_unspecified}
        self.control_port = control_port
        """No name with this port is left to an upstream proxy, for which it might lead to the gate."""
        self._lookup = lookup or system.lookup
        self._timeout = timeout
        self._clock = clock
        self._is_local = is_local
        self._answers: dict[str, tuple[float, list[Address]]] = {}
        self._queries: dict[str, asyncio.Task[list[Address]]] = {}
        self._threads = Quota(MAX_LOOKUPS, "DNS look-ups")

    async def resolve(
        self, target: Target, route: Route, client: str, before_lookup: Callable[[str], None]
    ) -> tuple[tuple[str, int], ...]:
        """The vetted addresses in dialling order, at least one. Raises Refusal otherwise."""
        host, port = route.connect_to or (target.host, target.port)
        literal = guard.literal(host)
        addresses = [literal] if literal else await self._addresses(host, client, before_lookup)
        refusals = {address: self._refusal(address, port, route) for address in addresses}
        if vetted := tuple((str(address), port) for address, why in refusals.items() if why is None):
            return vetted
        raise _private(host, port, refusals)

    def _refusal(self, address: Address, port: int, route: Route) -> str | None:
        own = self._own
        if port in self._wildcard_ports and self._is_local(address):
            own = [*own, (address, port)]
        return guard.refusal(address, port, route, own)

    async def _addresses(self, name: str, client: str, before_lookup: Callable[[str], None]) -> list[Address]:
        if (answer := self._answers.get(name)) and self._clock() < answer[0]:
            return answer[1]
        query = self._queries.get(name) or self._start_query(name, client, before_lookup)
        try:
            async with asyncio.timeout(self._timeout):
                # One client's hanging up must not cancel the query for the others.
                return await asyncio.shield(query)
        except TimeoutError:
            why = f"The look-up of {name} got no answer in {self._timeout:g} seconds."
            raise Refusal(Reason.UPSTREAM_ERROR, why, status=504) from None
        except OSError as error:
            why = f"The gate could not look up {name}: {error.strerror or 'it has no address'}."
            raise Refusal(Reason.UPSTREAM_ERROR, why) from None

    def _start_query(
        self, name: str, client: str, before_lookup: Callable[[str], None]
    ) -> asyncio.Task[list[Address]]:
        if not self._threads.try_take(client, 1):
            why = f"The gate did not look up {name}: too many of this client's look-ups wait for an answer."
            raise Refusal(Reason.UPSTREAM_ERROR, why)
        try:
            before_lookup(name)
        except Exception:
            self._threads.give_back(client, 1)
            raise
        query = self._queries[name] = asyncio.create_task(self._query(name))
        query.add_done_callback(lambda done: self._finish(name, client, done))
        return query

    async def _query(self, name: str) -> list[Address]:
        found = await self._lookup(name)
        if not found:
            raise OSError
        return [guard.plain(ip_address(address)) for address in found]

    def _finish(self, name: str, client: str, query: asyncio.Task[list[Address]]) -> None:
        self._threads.give_back(client, 1)
        del self._queries[name]
        self._answers.pop(name, None)
        if query.cancelled() or query.exception():
            return
        self._answers[name] = self._clock() + CACHE_SECONDS, query.result()
        if len(self._answers) > MAX_NAMES:
            del self._answers[next(iter(self._answers))]


def _private(host: str, port: int, refusals: dict[Address, str | None]) -> Refusal:
    # A name that leads to the gate on one address gets no advice on opening its others.
    if guard.OWN_LISTENER in refusals.values():
        why = f"Port {port} of {host} is {guard.OWN_LISTENER}, which no policy can allow."
        return Refusal(Reason.PRIVATE_ADDRESS, why)
    address, kind = next(iter(refusals.items()))
    what = f"{host} is {kind}" if guard.literal(host) else f"{host} resolves to {address}, {kind}"
    entries = ", ".join(f'"{ip_network(address)}"' for address in list(refusals)[:8])
    return Refusal(
        Reason.PRIVATE_ADDRESS,
        f"{what}. To allow that, list it under the service's `private`, or with --allow pass --private.",
        fix=f"# in the service that allows this request, and any that shares its hosts\nprivate: [{entries}]",
    )
