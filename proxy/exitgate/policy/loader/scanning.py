"""The keys `patterns` and `not_secrets`, which say what `scan` finds."""

import re
from collections.abc import Mapping, Sequence

from exitgate.policy.loader.document import Node
from exitgate.policy.loader.problems import Problems
from exitgate.policy.scan_patterns import ScanPattern, ScanSettings, flaw_in
from exitgate.policy.wording import quote

MAX_PATTERNS = 100
_NAME = "[A-Za-z][A-Za-z0-9_-]{0,63}"
_FINGERPRINT = "[0-9a-f]{16}"


def read_scanning(patterns: Mapping[str, Node], roots: Sequence[Node], problems: Problems) -> ScanSettings:
    """`roots` are those of all the files, whose `not_secrets` add up."""
    excused = frozenset(text for root in roots for text in _fingerprints(root, problems))
    valid = []
    for count, (name, node) in enumerate(patterns.items()):
        if count == MAX_PATTERNS:
            problems.add(node.key_position, f"there are more than {MAX_PATTERNS} patterns: join some with |")
            break
        if not re.fullmatch(_NAME, name):
            problems.add(
                node.key_position, "a pattern's name is a letter and up to 63 letters, digits, _ or -"
            )
        elif not isinstance(node.value, str):
            problems.add(
                node.key_position, "a pattern is a regular expression in quotes, as in 'EMP-[0-9]{8}'"
            )
        elif flaw := flaw_in(node.value):
            problems.add(node.position, f"the pattern {quote(name)} {flaw}")
        else:
            valid.append(ScanPattern(name, node.value, excused))
    return ScanSettings(tuple(valid), excused)


def _fingerprints(root: Node, problems: Problems) -> list[str]:
    texts = root.texts("not_secrets")
    for text, mark in texts:
        if not re.fullmatch(_FINGERPRINT, text):
            root.at(mark).keep_private()  # It may be the key itself.
            problems.add(
                root.at(mark), "`not_secrets` lists fingerprints: copy the 16 hex digits from the finding"
            )
    return [text for text, _ in texts]
