"""Drafting a policy until it is right.

Every draft is loaded and judged against the whole log by the gate's own `decide`. A rule that allows what was
refused on purpose, or offers a secret to a request that went without, is banned from the next draft.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from exitgate.errors import UserError
from exitgate.policy.decide import Decision, decide
from exitgate.policy.loader import PolicyError, load_policy
from exitgate.policy.model import Policy
from exitgate.policy.model_websockets import unread_websockets
from exitgate.policy.params import with_declared_params
from exitgate.review.counts import LabelCounts
from exitgate.review.learn.draft import LearnedRules, PolicyDraft
from exitgate.review.learn.observations import ObservationStore, ObservedRequest
from exitgate.review.learn.rules import BannedRule, RuleBuilder
from exitgate.review.learn.targets import NotLearnable, RuleTargetFinder

MAX_DRAFTS = 12


@dataclass(frozen=True, slots=True)
class LearningResult:
    learned: LearnedRules
    policy: Policy
    """The result, loaded."""
    allowed: int
    left_out: dict[str, LabelCounts]
    without_secrets: LabelCounts
    """Requests that are allowed, though not with every secret that they carried."""


def learn(observations: ObservationStore, given: Policy, draft: PolicyDraft) -> LearningResult:
    for observed in _of_tests(given):
        observations.add(observed)
    finder = RuleTargetFinder(given, draft.clients)
    banned: set[BannedRule] = set()
    for _ in range(MAX_DRAFTS):
        rules = RuleBuilder(banned)
        result = _attempt(_under(given, observations), finder, rules, draft)
        faults = {
            ban
            for observed in _under(given, observations)
            for ban in _rules_to_ban(observed, result, finder, rules)
        }
        for request, decision in unread_websockets(result.policy):  # By a wildcard that was learnt.
            faults.update(_matching_rules(ObservedRequest(request), decision, result, None))
        if not faults:
            return result
        banned |= faults
    raise UserError("No policy was found that allows these requests and keeps the refused ones out.")


def _under(given: Policy, observations: ObservationStore) -> Iterator[ObservedRequest]:
    for observed in observations:
        request = with_declared_params(given, observed.request)
        yield observed if request is observed.request else replace(observed, request=request)


def _of_tests(given: Policy) -> Iterator[ObservedRequest]:
    """The requests of the policy's own tests, which must still pass. A test that already fails is ignored."""
    for test in given.tests:
        decision = decide(given, test.request)
        if decision.verdict == test.expect:
            carried = decision.secrets if test.secrets or test.service else frozenset()
            yield ObservedRequest(test.request, carried, count=0, barred=test.expect != "allow")


def _attempt(
    observations: Iterable[ObservedRequest], finder: RuleTargetFinder, rules: RuleBuilder, draft: PolicyDraft
) -> LearningResult:
    allowed, without_secrets = 0, LabelCounts()
    left_out: defaultdict[str, LabelCounts] = defaultdict(LabelCounts)
    for observed in observations:
        try:
            rule_target = finder.find(observed)
            if rule_target:
                rules.add(rule_target, observed)
        except NotLearnable as why:
            if observed.count:
                left_out[str(why)].add(str(observed), observed.count)
            continue
        allowed += observed.count
        if observed.secrets and observed.secrets - (rule_target or finder.kept(observed.request)).secrets:
            without_secrets.add(str(observed), observed.count)
    learned = rules.by_target()
    return LearningResult(
        learned, _load(draft.write(learned, draft.path_rewriter(None))), allowed, left_out, without_secrets
    )


def _load(text: str) -> Policy:
    with TemporaryDirectory() as directory:
        path = Path(directory, "learnt.yaml")
        path.write_text(text, encoding="utf-8")
        try:
            return load_policy(path)
        except PolicyError as error:
            causes = "\n".join(str(error).replace(f"{directory}/", "").splitlines()[:15])
            raise UserError(f"What the log holds does not fit into one policy:\n{causes}") from None


def _rules_to_ban(
    observed: ObservedRequest, result: LearningResult, finder: RuleTargetFinder, rules: RuleBuilder
) -> Iterator[BannedRule]:
    decision = decide(result.policy, observed.request)
    if observed.barred:
        if decision.verdict == "allow" and finder.kept(observed.request).verdict != "allow":
            yield from _matching_rules(observed, decision, result, None)
    elif decision.reason or not observed.secrets <= decision.secrets:
        with suppress(NotLearnable):
            rule_target = finder.find(observed)
            if rule_target and (decision.reason or not rule_target.secrets <= decision.secrets):
                yield from rules.needed_by(observed)
    extra = decision.secrets - observed.secrets
    if extra:
        # An exact rule is the least that its own request needs, though GET brings HEAD with it.
        yield from (ban for ban in _matching_rules(observed, decision, result, extra) if "*" in ban[2])


def _matching_rules(
    observed: ObservedRequest, decision: Decision, result: LearningResult, secrets: frozenset[str] | None
) -> Iterator[BannedRule]:
    """The learnt rules behind a verdict; with `secrets`, only those that give one of them."""
    request = observed.request
    methods = {*request.methods, *(["GET"] if "HEAD" in request.methods else [])}
    for rule_target, texts in result.learned.items():
        if rule_target.origin == request.target and (secrets is None or secrets & rule_target.secrets):
            paths = [rule.text.rpartition(" ")[2] for rule in decision.rules if rule.text in texts]
            yield from ((rule_target.origin, method, path) for method in methods for path in paths)
