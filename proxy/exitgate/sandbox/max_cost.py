"""What `run --max-cost` says before it starts, so that nobody relies on a cap that counts nothing."""

from exitgate.errors import UserError
from exitgate.policy.lint.caps import has_model_rule, uncounted_calls
from exitgate.policy.model import Policy
from exitgate.terminal import warn


def check_max_cost(policy: Policy, client: str | None, *, report_only: bool) -> None:
    if not has_model_rule(policy, client):
        problem = (
            "--max-cost counts only calls under a `model` rule, and the policy gives this run none. "
            'Use --agent, a preset such as anthropic@2, or a rule such as "model /v1/messages".'
        )
        if policy.services or report_only:
            raise UserError(problem)
        warn(f"warning: {problem}")  # It can reach nothing, so it can spend nothing.
    if report_only:
        warn(
            "warning: --report-only lets through calls that no `model` rule covers, uncounted by --max-cost."
        )
    for message in uncounted_calls(policy, client):
        warn(str(message))
