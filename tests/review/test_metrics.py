from types import SimpleNamespace

from prometheus_client import generate_latest

from exitgate.server.metrics import Metrics
from tests.review.commands import HOSTILE
from tests.review.records import response


def test_cost_and_findings_are_counted_with_no_label_from_a_request():
    log = SimpleNamespace(observers=[], failure=None, failures=0)
    registry = Metrics(log).registry
    finding = {"kind": "badge", "place": HOSTILE, "fingerprint": "f", "action": "redact"}
    for cost in (0.25, 0.5, None):
        call = {"model": HOSTILE, "usage": {"cache_read_tokens": 7}, "cost": cost, "estimated": cost == 0.5}
        log.observers[0](response(findings=[finding], **call))
    value = registry.get_sample_value
    assert value("exitgate_cost_dollars_total") == 0.75
    assert value("exitgate_tokens_total", {"kind": "cache_read"}) == 21
    assert value("exitgate_findings_total", {"kind": "badge", "action": "redact"}) == 3
    for cost in ("exact", "estimated", "unpriced"):
        assert value("exitgate_model_calls_total", {"cost": cost}) == 1
    assert b"onerror" not in generate_latest(registry)
