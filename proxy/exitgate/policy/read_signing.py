"""Finding the secrets that are AWS keys. They are known by their names, as they are to every SDK."""

from collections.abc import Mapping
from dataclasses import replace

from exitgate.policy.nodes import Node
from exitgate.policy.problems import Problems
from exitgate.policy.secrets import SecretSpec, SigningKeys

_KEY_ID, _SECRET_KEY, _SESSION_TOKEN = "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"


def with_signing(spec: SecretSpec, nodes: Mapping[str, Node], problems: Problems) -> SecretSpec:
    """A key that signs has no places: its placeholder is never simply replaced."""
    if (keys := _keys(spec.name, nodes)) is None:
        return spec
    if "in" in nodes[spec.name]:
        problems.add(nodes[spec.name]["in"].key_spot, "the gate only signs with AWS keys: remove `in`")
    return replace(spec, places=frozenset(), signing=keys)


def check_listed_together(service: Node, nodes: Mapping[str, Node], problems: Problems) -> None:
    listed = [name for name, _ in service.texts("secrets")]
    for keys in filter(None, (_keys(name, nodes) for name in listed)):
        if absent := [name for name in keys.names if name not in listed]:
            problems.add(service["secrets"].key_spot, f"AWS keys sign together: list {', '.join(absent)} too")
        if any(
            f"{{{name}}}" in str(entry.value)
            for _, entry in service["inject"].entries()
            for name in keys.names
        ):
            problems.add(service["inject"].key_spot, "the gate only signs with AWS keys: `inject` takes none")


def _keys(name: str, nodes: Mapping[str, Node]) -> SigningKeys | None:
    for ending in (_KEY_ID, _SECRET_KEY, _SESSION_TOKEN):
        stem = name.removesuffix(ending)
        if stem != name and stem + _KEY_ID in nodes and stem + _SECRET_KEY in nodes:
            token = stem + _SESSION_TOKEN
            return SigningKeys(stem + _KEY_ID, stem + _SECRET_KEY, token if token in nodes else None)
    return None
