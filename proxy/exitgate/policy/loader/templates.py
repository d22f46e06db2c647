"""What `${NAME}` in a rule means depends on whether the policy has jobs."""

from dataclasses import replace

from exitgate.policy.jobs import TEMPLATE, names_in
from exitgate.policy.loader.problems import Problems
from exitgate.policy.model import Service
from exitgate.policy.rules import BAD_TEMPLATE, RULE_KINDS, Rule


def without_jobs(service: Service) -> Service:
    """A ref or a tool can have `${` in its name. In a policy with no jobs, such a name means itself."""
    if not any(map(_may_be_literal, service.rules)):
        return service
    rules = {
        kind: tuple(replace(r, template=None) if _may_be_literal(r) else r for r in getattr(service, kind))
        for kind in RULE_KINDS
    }
    return replace(service, **rules)  # type: ignore[arg-type]


def _may_be_literal(rule: Rule) -> bool:
    return rule.template is not None and not names_in(rule.template.path) and rule.protocol != "graphql"


def check_templates(service: Service, problems: Problems) -> None:
    """In a policy with jobs. As plain text, a mistyped template would leave a `deny` matching nothing."""
    for rule in service.rules:
        if rule.scope and "${" in TEMPLATE.sub("x", rule.text):
            problems.add(f"{rule.file}:{rule.line}", BAD_TEMPLATE)
