"""The `clients` section. A token may have been pasted anywhere in it, so no message quotes a value."""

import re
from collections.abc import Iterable, Mapping

from exitgate.policy.loader.document import Node, YamlMapping
from exitgate.policy.loader.jobs import read_budget, read_jobs
from exitgate.policy.loader.keys import ClientBudgetModel, ClientModel, SourceModel
from exitgate.policy.loader.problems import FilePosition, Problems
from exitgate.policy.loader.shape import check_shape, missing
from exitgate.policy.loader.sources import SourceReader
from exitgate.policy.model import Client
from exitgate.policy.secrets import SecretSource, SecretSpec, chain

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_NO_VALUES = "a policy never holds a token's value: write `token: {env: VARIABLE}` or `token: {file: PATH}`"


def read_clients(
    nodes: Mapping[str, Node],
    secrets: Iterable[tuple[SecretSpec, FilePosition]],
    sources: SourceReader,
    problems: Problems,
) -> list[Client]:
    if not nodes:
        return []
    holders: dict[SecretSource, str] = {}
    for spec, position in secrets:
        holders |= dict.fromkeys(chain(spec.source), f"the secret {spec.name}, which a client must not hold")
        if spec.placeholder:
            problems.add(
                position, "each client gets placeholders of its own: remove `placeholder`, or `clients`"
            )
    clients = list(filter(None, (_client(name, node, sources, problems) for name, node in nodes.items())))
    for client in clients:
        if client.token is None:
            continue
        holder = holders.get(client.token)
        if holder:
            message = f"this token has the same source as {holder}: give it one of its own"
            problems.add(nodes[client.name]["token"].key_position, message)
        holders.setdefault(client.token, f"that of {client.name}, so each could pose as the other")
    return clients


def _client(name: str, node: Node, sources: SourceReader, problems: Problems) -> Client | None:
    if not re.fullmatch(_NAME, name):
        problems.add(
            node.key_position,
            "a client's name goes in a proxy URL: use 1 to 64 letters, digits and . _ -, "
            "starting with a letter or digit",
        )
    token = node["token"]
    if "token" in node and not (type(token.value) is YamlMapping and all(token.value.values())):
        token.position.keep_private()
        problems.add(token.key_position, _NO_VALUES)
        return None
    if not check_shape(ClientModel, node, problems):
        return None
    services = frozenset(service for service, _ in node.texts("services"))
    budget = read_budget(node, ClientBudgetModel, problems)
    if "jobs" in node and "token" in node:
        problems.add(token.key_position, "each job gets a token of its own: remove `token`, or `jobs`")
    if "jobs" in node:
        return Client(name, None, services, read_jobs(node["jobs"], problems), budget)
    if "token" not in node:
        missing("token", ClientModel, node, problems, ": add `token: {env: VARIABLE}`, or `jobs`")
        return None
    source = (
        sources.read(token, SourceModel, "a token") if check_shape(SourceModel, token, problems) else None
    )
    return None if source is None else Client(name, source, services, budget=budget)
