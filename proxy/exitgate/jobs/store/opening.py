"""The one place that says which store is used."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from exitgate.errors import StartError, how_to_add_extra
from exitgate.jobs.store import Store
from exitgate.network.store_address import StoreAddress
from exitgate.state import State

if TYPE_CHECKING:
    from exitgate.jobs.store.redis import RedisStore


def open_store(state: State, shared: StoreAddress | None) -> Store:
    """It is made, or connected to, on its first use."""
    if shared:
        return open_shared_store(shared)
    from exitgate.jobs.store.sqlite import SqliteStore

    return SqliteStore(state.store_path)


def open_shared_store(address: StoreAddress) -> "RedisStore":
    if find_spec("redis") is None:
        raise StartError(f"--store needs redis-py, which is not installed. {how_to_add_extra('redis')}")
    from exitgate.jobs.store.redis import RedisStore

    return RedisStore(address)
