"""The items of `tests`. Whether the names in them exist is checked once everything is read."""

from dataclasses import replace
from typing import cast

from exitgate.policy.model import ExpectationModel
from exitgate.policy.nodes import Node
from exitgate.policy.policy import PolicyTest, Verdict
from exitgate.policy.problems import Problems
from exitgate.policy.request import parse_request
from exitgate.policy.shape import check_shape
from exitgate.reasons import Reason


def read_test(node: Node, problems: Problems) -> PolicyTest | None:
    if not check_shape(ExpectationModel, node, problems):
        return None
    text = node.text("request") or ""
    method, url = [*text.strip().split(maxsplit=1), "", ""][:2]
    try:
        request = parse_request(method, url)
    except ValueError as error:
        problems.add(node["request"].spot, str(error))
        return None
    expect = cast("Verdict", str(node.text("expect")).lower())
    reason = Reason(word.lower()) if (word := node.text("reason")) else None
    if reason and expect != "deny":
        problems.add(node["reason"].key_spot, "only a denial has a `reason`: remove it, or expect `deny`")
    secrets = frozenset(name for name, _ in node.texts("secrets")) if "secrets" in node else None
    request = replace(request, client=node.text("client"))
    return PolicyTest(
        text, request, expect, node.text("service"), secrets, node.source.path, node.spot.line, reason
    )
