"""From a judged target to the addresses that may be dialled.

No query is made unless `before_lookup` has returned. Answers are cached, and the guard's verdicts are not,
because two routes may share a name.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from ipaddress import IPv4Address, ip_address, ip_network

from exitgate.network import guard, system
from exitgate.network.guard import Address
from exitgate.network.store_address import StoreAddress
from exitgate.policy.hosts import Target
from exitgate.policy.model import Route
from exitgate.quota import Quota
from exitgate.reasons import Reason, Refusal

CACHE_SECONDS = 10.0
MAX_NAMES = 1024
MAX_LOOKUPS = 256
"""Each holds a thread until the system gives it up. One client gets half."""
_ANY = IPv4Address(0)

type Lookup = Callable[[str], Awaitable[Sequence[str]]]
"""Gives a name's addresses, best first, or raises OSError."""


class Resolver:
    def __init__(
        self,
        own: Collection[tuple[str, int]],
        lookup: Lookup | None = None,
        *,
        control_port: int | None = None,
        store: StoreAddress | None = None,
        timeout: float = 10.0,
        clock: Callable[[], float] = time.monotonic,
        is_local: Callable[[Address], bool] = system.is_local,
    ) -> None:
        """`own` holds the IP address and port of each of the gate's listeners, as they were bound."""
        self._own = [(guard.plain(ip_address(host)), port) for host, port in own]
        self._store = store
        self.guarded_ports = {control_port, store.port if store else None}
        """No name with such a port is left to an upstream proxy, for which it might lead to one of those."""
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
        own = self._own + await self._store_listeners(port, client, before_lookup)
        refusals = {address: self._refusal(address, port, route, own) for address in addresses}
        if vetted := tuple((str(address), port) for address, why in refusals.items() if why is None):
            return vetted
        raise _private(host, port, refusals)

    async def _store_listeners(
        self, port: int, client: str, before_lookup: Callable[[str], None]
    ) -> list[tuple[Address, int]]:
        """The store counts as one of the gate's own. If its name cannot be looked up, its port is refused."""
        if not (self._store and port == self._store.port):
            return []
        literal = guard.literal(self._store.host)
        addresses = [literal] if literal else await self._addresses(self._store.host, client, before_lookup)
        # On this machine, it may listen on every address.
        return [(_ANY if each.is_loopback or self._is_local(each) else each, port) for each in addresses]

    def _refusal(
        self, address: Address, port: int, route: Route, own: list[tuple[Address, int]]
    ) -> str | None:
        if any(each.is_unspecified and at == port for each, at in own) and self._is_local(address):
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
