"""An outcome in full, as data and as text. The text is made from the data, so the two cannot differ."""

from collections.abc import Iterator
from ipaddress import ip_network
from typing import Any

from exitgate.explain.outcome import DryRunResult
from exitgate.policy.hosts import Target
from exitgate.policy.lint.messages import label
from exitgate.policy.model import Policy, Route
from exitgate.policy.readings import spell
from exitgate.policy.secrets import SecretSpec, kind_of
from exitgate.terminal import escape_terminal

type ExplanationJson = dict[str, Any]


def facts(policy: Policy, outcome: DryRunResult) -> ExplanationJson:
    request, decision = outcome.request, outcome.decision
    service, refused = decision.service, decision.details.refused
    return {
        "verdict": decision.verdict,
        "reason": decision.reason,
        "service": service and service.name,
        "why": outcome.why,
        "client": request.client,
        **({"params": dict(request.params)} if request.params else {}),
        "methods": request.methods,
        "operations": [str(operation) for operation in request.operations],
        "rules": [
            {"kind": rule.kind, "rule": rule.text, "file": rule.file and label(rule.file), "line": rule.line}
            for rule in dict.fromkeys((*decision.rules, *outcome.quiet))
        ],
        "refused": refused and {"method": refused[0], "path": refused[1] and spell(refused[1])},
        "secrets": sorted(decision.secrets),
        "places": {name: _places(policy.secrets[name]) for name in sorted(decision.secrets)},
        "sources": {name: kind_of(policy.secrets[name].source) for name in sorted(decision.secrets)},
        "inject": dict(decision.inject) if decision.secrets else {},
        "capture": {
            field: name
            for capture in decision.captures
            for field, name in capture.secrets.items()
            if capture.refresh_token in decision.secrets and name in policy.secrets
        },
        "masked": sorted(decision.masked),
        "other_credentials": not decision.guarded or decision.other_credentials,
        "budgets": [
            {"service": s.name, "rate": s.rate and str(s.rate), "max_upload": s.max_upload}
            for s in decision.limited_services
        ],
        "scan": decision.scan,
        "expires": service.expires.isoformat() if service and service.expires else None,
        "route": None if decision.reason else _route(decision.route, outcome.request.target),
        "waivable": decision.waivable and not decision.captures,
        "quiet": bool(outcome.quiet),
        "policy_lines": outcome.fix or None,
    }


def as_text(explanation: ExplanationJson) -> str:
    lines = [
        explanation["verdict"] + (f" ({explanation['reason']})" if explanation["reason"] else ""),
        explanation["why"],
        "",
    ]
    lines += [f"{name:<9}{value}" for name, value in _rows(explanation)]
    if explanation["policy_lines"]:
        lines += [""] * bool(lines[-1]) + ["To allow it, merge these lines into the policy:", ""]
        lines += [f"  {line}" for line in explanation["policy_lines"].splitlines()]
    return "\n".join(map(escape_terminal, lines)).rstrip()


def _rows(explanation: ExplanationJson) -> Iterator[tuple[str, str]]:
    yield from ((key, explanation[key]) for key in ("client", "service", "expires") if explanation[key])
    yield from (("param", f"{name}={value}") for name, value in explanation.get("params", {}).items())
    yield from (("does", operation) for operation in explanation["operations"])
    for rule in explanation["rules"]:
        yield "rule", f"{rule['file']}:{rule['line']}: {rule['kind']}: {rule['rule']}"
    refused = explanation["refused"]
    if refused:
        yield "refused", f"{refused['method']} {refused['path'] or ''}".rstrip()
    if explanation["quiet"]:
        yield "quiet", "the denial is logged, and summaries only count it"
    for budget in explanation["budgets"]:
        size = budget["max_upload"]
        limits = (budget["rate"], None if size is None else f"{size:,} bytes a request")
        yield "budget", f"{budget['service']}: {', '.join(filter(None, limits))}"
    if explanation["scan"]:
        yield "scan", f"{explanation['scan']}, if it holds a key"
    if explanation["route"] is not None:
        yield from _forwarded(explanation)


def _forwarded(explanation: ExplanationJson) -> Iterator[tuple[str, str]]:
    for name, places in explanation["places"].items():
        yield "secret", f"{name}, in {', '.join(places)}; from {explanation['sources'][name]}"
    for header, template in explanation["inject"].items():
        yield "inject", f"{header}: {template}, if the client sends no credential"
    if explanation["capture"]:
        fields = ", ".join(f"{field} to {name}" for field, name in explanation["capture"].items())
        yield "capture", f"only a refresh may pass; the reply is held, and writes {fields}"
    if not explanation["secrets"]:
        yield "secret", "none"
    if explanation["masked"]:
        others = "allowed" if explanation["other_credentials"] else "refused"
        yield "masked", f"{', '.join(explanation['masked'])}; other credentials are {others}"
    route = {**explanation["route"], "private": " ".join(explanation["route"]["private"])}
    settings = ", ".join(f"{key} {value}" for key, value in route.items() if value)
    yield "route", settings or "to the host's public addresses only"


def _places(spec: SecretSpec) -> list[str]:
    if spec.signing:
        return ["the AWS signature"]
    return sorted(map(str, spec.places))


def _route(route: Route, target: Target) -> ExplanationJson:
    private = [*route.private, ip_network(target.host)] if route.in_range else route.private
    return {
        "connect_to": route.connect_to and Target("tcp", *route.connect_to).authority,
        "ca_file": route.ca_file and label(route.ca_file),
        "private": [str(network) for network in private],
    }
