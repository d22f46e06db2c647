import asyncio

import pytest

from exitgate.errors import UserError
from exitgate.network.resolver import Resolver
from exitgate.network.store_address import parse_store
from exitgate.policy.hosts import Target
from exitgate.policy.model import Route
from exitgate.reasons import Refusal


@pytest.mark.parametrize(
    ("url", "meaning"),
    [
        ("redis://Store.test", "redis://store.test:6379/0"),
        (" REDISS://gate@store.test:6380/2\n", "rediss://store.test:6380/2"),
        ("redis://[::1]/", "redis://[::1]:6379/0"),
    ],
)
def test_a_url_is_read(tmp_path, url, meaning):
    assert str(parse_store(url, tmp_path / "password", None)) == meaning


@pytest.mark.parametrize(
    "url",
    [
        "",
        "store.test",
        "http://store.test",
        "redis://a:made-up@s.test",
        "redis://s.test/?password=made-up",
        "redis://s.test:0",
    ],
)
def test_another_is_refused_and_not_repeated(url):
    with pytest.raises(UserError, match="--store") as raised:
        parse_store(url, None, None)
    assert "made-up" not in str(raised.value)


def test_the_stores_port_is_closed_on_each_address_of_its_name_and_on_all_if_that_is_unknown():
    """A pure decision: nothing is looked up or dialled."""
    names = {
        "store.test": ["192.0.2.1", "192.0.2.2"],
        "alias.test": ["192.0.2.2"],
        "cache.test": ["192.0.2.3"],
    }

    async def lookup(name):
        return names.get(name, [])

    def reached(host, port, store="redis://store.test"):
        resolver = Resolver([], lookup, store=parse_store(store, None, None), is_local=lambda _: False)
        route = Route(connect_to=(host, port))
        try:
            return bool(asyncio.run(resolver.resolve(Target("tcp", "a.test", 1), route, "c", lambda _: None)))
        except Refusal:
            return False

    assert [reached(host, 6379) for host in ("store.test", "alias.test", "192.0.2.1")] == [False] * 3
    assert reached("cache.test", 6379) and reached("store.test", 443)
    assert not reached("cache.test", 6379, store="redis://unknown.test")
