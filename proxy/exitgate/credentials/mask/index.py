"""Telling quickly which of many secrets' forms a long text may hold."""

from collections.abc import Iterable

from exitgate.credentials.mask.masker import NamedForm
from exitgate.policy.scan_patterns import PatternSet

_ANCHOR_BYTES = 32


class FormIndex:
    def __init__(self, forms: Iterable[NamedForm]) -> None:
        self._forms = list(forms)
        # An anchor has only letters, digits and spaces, or is empty.
        self._anchors = PatternSet([each.form.anchor[:_ANCHOR_BYTES].decode() or "." for each in self._forms])

    def anchored_in(self, data: bytes) -> list[NamedForm]:
        return [self._forms[number] for number in self._anchors.matching(data)]
