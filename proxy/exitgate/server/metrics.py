"""Prometheus metrics, counted from the audit records as they are written.

Every label's values are fixed by us or by the policy. None is text from a request or a response.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector

from exitgate import __version__
from exitgate.audit.records import Record, forwarded
from exitgate.audit.writer import AuditLog

if TYPE_CHECKING:
    from exitgate.gate.jobs import GateJobs

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Metrics:
    def __init__(self, audit: AuditLog) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"exitgate_{name}", text, labels, registry=registry)

        self._requests = counter("requests", "Attempts.", "verdict", "enforced", "reason", "service")
        self._responses = counter("responses", "Forwarded exchanges that ended.", "outcome")
        self._bytes = counter("bytes", "Bytes sent to origins and received from them.", "direction")
        self._secrets = counter("secret_uses", "Requests that a secret was put into.", "secret")
        self._masked = counter("masked", "Echoes of a secret that were overwritten.")
        self._calls = counter("model_calls", "Calls under `model` rules that ended.", "cost")
        self._cost = counter("cost_dollars", "What they cost, where it is known.")
        self._tokens = counter("tokens", "Their tokens.", "kind")
        self._findings = counter("findings", "Keys that `scan` found.", "kind", "action")
        self._lookups = counter("lookups", "DNS queries.")
        self._approvals = counter("approvals", "Held requests that stopped waiting.", "outcome")
        self._reloads = counter("policy_reloads", "Changes of the policy's files.", "outcome")
        self._duration = Histogram(
            "exitgate_exchange_seconds", "From a request to its end.", buckets=_SECONDS, registry=registry
        )
        Gauge(
            "exitgate_audit_writable", "0 while the audit log cannot be written.", registry=registry
        ).set_function(lambda: audit.failure is None)
        Info("exitgate_build", "The gate's version.", registry=registry).info({"version": __version__})
        registry.register(_AuditFailures(audit))
        ProcessCollector(registry=registry)
        # So that an alert on an increase sees the first one.
        self._reloads.labels("rejected")
        audit.observers.append(self._count)

    def watch_store(self, jobs: "Callable[[], GateJobs | None]") -> None:
        self.registry.register(_StoreHealth(jobs))

    def watch_notifications(self, counts: Mapping[str, int]) -> None:
        self.registry.register(_Notifications(counts))

    def _count(self, record: Record) -> None:
        for finding in record.get("findings", ()):
            self._findings.labels(finding["kind"], finding.get("action", "log")).inc()
        match record["event"]:
            case "request":
                self._request(record)
            case "response":
                self._response(record)
            case "lookup":
                self._lookups.inc()
            case "approval":
                self._approvals.labels(record["outcome"]).inc()
            case "policy":
                self._reloads.labels(record["outcome"]).inc()

    def _request(self, record: Record) -> None:
        enforced = "true" if record["enforced"] else "false"
        self._requests.labels(
            record["verdict"], enforced, record["reason"] or "", record["service"] or ""
        ).inc()
        for name in record["secrets"] if forwarded(record) else ():
            self._secrets.labels(name).inc()

    def _response(self, record: Record) -> None:
        status = record["status"] or 0
        by_status = f"{status // 100}xx" if 100 <= status < 600 else "other"
        self._responses.labels("error" if record["error"] else by_status).inc()
        self._bytes.labels("sent").inc(record["bytes_sent"])
        self._bytes.labels("received").inc(record["bytes_received"])
        self._masked.inc(record["masked"])
        self._duration.observe(record["duration_ms"] / 1000)
        if "cost" in record:
            self._model_call(record)

    def _model_call(self, record: Record) -> None:
        """The model is no label, since the sandbox names it."""
        known = "estimated" if record.get("estimated") else "exact"
        self._calls.labels("unpriced" if record["cost"] is None else known).inc()
        self._cost.inc(record["cost"] or 0)
        for name, tokens in record.get("usage", {}).items():
            self._tokens.labels(name.removesuffix("_tokens")).inc(tokens)


class _AuditFailures(Collector):
    """What the log could not take has no record to be counted from."""

    def __init__(self, audit: AuditLog) -> None:
        self._audit = audit

    def collect(self) -> list[CounterMetricFamily]:
        text = "Records that could not be written."
        return [CounterMetricFamily("exitgate_audit_failures", text, self._audit.failures)]


class _Notifications(Collector):
    def __init__(self, counts: Mapping[str, int]) -> None:
        self._counts = counts

    def collect(self) -> list[CounterMetricFamily]:
        family = CounterMetricFamily("exitgate_notifications", "Events for --notify.", labels=["outcome"])
        for outcome, number in self._counts.items():
            family.add_metric([outcome], number)
        return [family]


class _StoreHealth(Collector):
    """A gate that uses no store has none of these."""

    def __init__(self, jobs: "Callable[[], GateJobs | None]") -> None:
        self._jobs = jobs

    def collect(self) -> list[Metric]:
        jobs = self._jobs()
        if jobs is None:
            return []
        return [
            GaugeMetricFamily("exitgate_store_up", "0 while the store cannot be used.", not jobs.live.blind),
            CounterMetricFamily("exitgate_store_failures", "Calls to it that failed.", jobs.store.failures),
            GaugeMetricFamily("exitgate_store_warnings", "Its unsafe settings.", len(jobs.live.warnings)),
        ]
