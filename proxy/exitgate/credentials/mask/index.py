"""Telling quickly which of many secrets' forms a long text may hold."""

from collections.abc import Iterable

from exitgate.credentials.mask.masker import NamedForm
from exitgate.policy.scan_patterns import PatternSet

_ANCHOR_BYTES = 32


class FormIndex:
    def __init__(self, forms: Iterable[NamedForm]) -> None:
        self._forms = list(forms)
        self._anchors: PatternSet | None = None

    @property
    def is_compiled(self) -> bool:
        return self._anchors is not None

    def compile(self) -> None:
        """It takes long, so call it off the event loop. Until then, a search is only slower."""
        # An anchor has only letters, digits and spaces, or is empty.
        self._anchors = PatternSet([each.form.anchor[:_ANCHOR_BYTES].decode() or "." for each in self._forms])

    def anchored_in(self, data: bytes) -> list[NamedForm]:
        if self._anchors is None:
            return [each for each in self._forms if each.form.anchor in data]
        return [self._forms[number] for number in self._anchors.matching(data)]
