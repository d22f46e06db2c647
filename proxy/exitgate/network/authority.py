"""The gate's certificate authority. A leaf that it hands out is valid at that moment, and so is the CA."""

from collections import OrderedDict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Self

from cryptography import x509

from exitgate.errors import StartError
from exitgate.network.ca_files import CaFiles, parse_ca_files, read_ca_files
from exitgate.network.certificates import CLOCK_SKEW, LEAF_LIFE, Leaf, make_leaf
from exitgate.network.trust import CaContents, ensure_ca, how_to_renew
from exitgate.policy.hosts import Host
from exitgate.state import State

__all__ = ["CaExpired", "CertificateAuthority", "Leaf"]

MAX_LEAVES = 1024

type Clock = Callable[[], datetime]


class CaExpired(StartError):
    """No client would accept a leaf from this CA any more."""


def _now() -> datetime:
    return datetime.now(UTC)


class CertificateAuthority:
    def __init__(self, state: State, files: CaFiles, clock: Clock) -> None:
        self._state = state
        self._clock = clock
        self._leaves: OrderedDict[Host, tuple[datetime, Leaf]] = OrderedDict()
        self._files = files
        self.use(files)

    @classmethod
    def open(cls, state: State, clock: Clock = _now, *, pinned: CaContents | None = None) -> Self:
        if pinned:
            return cls(state, parse_ca_files(state, pinned), clock)
        ensure_ca(state)
        try:
            files = read_ca_files(state)
        except StartError:
            with state.locked():  # The CA may have been replaced between the reads of its two files.
                files = read_ca_files(state)
        return cls(state, files, clock)

    @property
    def certificate(self) -> x509.Certificate:
        """Of the CA that signs."""
        return self._files.signer.certificate

    @property
    def certificates(self) -> list[x509.Certificate]:
        """With that of the other CA, during a rotation."""
        return [ca.certificate for ca in self._files.cas]

    def use(self, files: CaFiles) -> None:
        """Signs with their signer from now on. If that is not valid now, raises and changes nothing."""
        certificate, now = files.signer.certificate, self._clock()
        if now < certificate.not_valid_before_utc:
            raise StartError(
                f"the CA is not valid until {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC. "
                f"Is this machine's clock right? If it is: {how_to_renew(self._state)}"
            )
        self._check_expiry(certificate, now)
        if certificate != self.certificate:
            self._leaves.clear()
        self._files = files

    def leaf(self, host: Host) -> Leaf:
        now = self._clock()
        self._check_expiry(self.certificate, now)
        entry = self._leaves.pop(host, None)
        # The lower bound is for a clock that was set back.
        if entry is None or not -CLOCK_SKEW / 2 < now - entry[0] < LEAF_LIFE / 2:
            entry = now, make_leaf(host, self.certificate, self._files.signer.key, now)
        self._leaves[host] = entry
        if len(self._leaves) > MAX_LEAVES:
            self._leaves.popitem(last=False)
        return entry[1]

    def _check_expiry(self, certificate: x509.Certificate, now: datetime) -> None:
        end = certificate.not_valid_after_utc
        if now >= end:
            raise CaExpired(f"the gate's CA expired on {end:%Y-%m-%d %H:%M} UTC. {how_to_renew(self._state)}")
