"""The one place that says which store is used."""

from exitgate.jobs.store import Store
from exitgate.jobs.store.sqlite import SqliteStore
from exitgate.state import State


def open_store(state: State) -> Store:
    """It is made on its first use."""
    return SqliteStore(state.store_path)
