"""The steps that change the CA. After each single write, the two files still hold a signer.

A key is stored before its certificate and removed after it, so a step that was cut short can be run again.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

from cryptography import x509

from exitgate.errors import StartError
from exitgate.network.ca_files import CaFiles, read_ca_files
from exitgate.network.certificates import CLOCK_SKEW, Ca, certificates_pem, keys_pem, new_ca
from exitgate.state import State

FOLLOW_SECONDS = 2
"""Running gates have read a change within this time."""

type Stage = Literal["single", "prepared", "switched"]


def stage_of(files: CaFiles) -> Stage:
    if len(files.cas) == 1:
        return "single"
    return "switched" if files.signer is files.newest else "prepared"


def made_at(ca: Ca) -> datetime:
    return ca.certificate.not_valid_before_utc + CLOCK_SKEW


def prepare(state: State) -> None:
    with state.locked():
        files = read_ca_files(state)
        if stage_of(files) == "switched":
            raise StartError("the last rotation is not finished. Run `exitgate ca finish` first.")
        if stage_of(files) == "single":
            # Their dates tell the two apart, and count in whole seconds.
            now = max(datetime.now(UTC), made_at(files.signer) + timedelta(seconds=1))
            _store(state, files.cas, [files.signer, new_ca(now)], files.others)


def switch(state: State, *, back: bool = False) -> None:
    with state.locked():
        files = read_ca_files(state)
        if stage_of(files) == "single":
            raise StartError("there is no other CA to switch to. Run `exitgate ca prepare` first.")
        cas = sorted(files.cas, key=made_at, reverse=not back)
        _store(state, files.cas, cas, files.others)


def finish(state: State) -> None:
    with state.locked():
        files = read_ca_files(state)
        if stage_of(files) == "prepared":
            raise StartError("the old CA still signs. Run `exitgate ca switch` first.")
        if stage_of(files) == "switched":
            # Straight after the switch, a gate may still sign with the CA that is about to go.
            age = max(0, time.time() - state.ca_path.stat().st_mtime)
            time.sleep(max(0, FOLLOW_SECONDS - age))
        _store(state, files.cas, [files.signer], files.others)


def replace(state: State) -> None:
    """With no overlap, and whatever state the files are in."""
    with state.locked():
        before = []
        with suppress(StartError):
            before = read_ca_files(state).cas
        _store(state, before, [new_ca(datetime.now(UTC))], [])


def _store(
    state: State, before: Sequence[Ca], after: Sequence[Ca], others: Sequence[x509.Certificate]
) -> None:
    if not state.writable:
        raise StartError(
            f"{state.directory} cannot be written. Run this on the directory that it was copied from, "
            "then copy ca.pem and ca.key again."
        )
    added = [ca for ca in after if ca not in before]
    if added:
        state.rewrite(state.ca_key_path, keys_pem([*before, *added]))
    state.rewrite(state.ca_path, certificates_pem([*(ca.certificate for ca in after), *others]), 0o644)
    state.rewrite(state.ca_key_path, keys_pem(after))
