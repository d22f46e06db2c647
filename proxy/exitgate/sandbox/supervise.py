"""Waiting for the command, and standing in for it: it gets our signals, and we share its suspensions."""

import os
import select
import signal
import time
from dataclasses import dataclass
from typing import Protocol

from exitgate.sandbox.prompt import Prompt
from exitgate.sandbox.terminal import Terminal

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_PASSED_ON = (signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH, signal.SIGTSTP)
# A shell's `fg` tells a running job nothing, so we look.
_LOOK_SECONDS = 0.2


class Job(Protocol):
    def fileno(self) -> int: ...
    def start(self) -> None: ...
    def signal(self, number: int) -> None: ...
    def stopped(self) -> bool: ...
    def end(self) -> int: ...


def catch_signals() -> int:
    """From now on, signals wait as bytes in the pipe whose descriptor this gives."""
    caught, catch = os.pipe()
    os.set_blocking(catch, False)
    signal.set_wakeup_fd(catch, warn_on_full_buffer=False)
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in (*_ENDING, *_PASSED_ON):
        if number != signal.SIGHUP or not under_nohup:
            signal.signal(number, lambda *_: None)
    return caught


@dataclass(slots=True)
class Supervisor:
    job: Job
    terminal: Terminal | None
    prompt: Prompt | None
    signals: int
    grace: float
    _deadline: float = float("inf")
    _asked_to_stop: bool = False

    def run(self) -> None:
        """Returns when the command has ended, or when its time to clean up has."""
        if self.terminal:
            self.terminal.start()
        self.job.start()
        try:
            while time.monotonic() < self._deadline and self._attend():
                pass
        finally:
            self._stop_asking()

    def _attend(self) -> bool:
        """To whatever happens next. False if that is the command's end."""
        asking = self._ask()
        reads, writes = ([0], []) if asking else self.terminal.waits_for() if self.terminal else ([], [])
        reads += [self.signals, self.job.fileno()]
        readable, writable, _ = select.select(reads, writes, [], _LOOK_SECONDS)
        if self.signals in readable:
            self._pass_on(os.read(self.signals, 1)[0])
        elif self.job.fileno() in readable:
            self._stop_asking()
            if not self.job.stopped():
                return False
            self._suspend()
        elif asking and readable:
            asking.take_keys()
        elif self.terminal and (readable or writable):
            self.terminal.relay_keys()
        elif self.terminal:
            self.terminal.attach()
        return True

    def _ask(self) -> Prompt | None:
        """The prompt, if it has a question open."""
        if self.prompt:
            self.prompt.look()
        return self.prompt if self.prompt and self.prompt.open else None

    def _stop_asking(self) -> None:
        if self.prompt:
            self.prompt.close()

    def _pass_on(self, number: int) -> None:
        if number == signal.SIGWINCH and self.terminal:
            self.terminal.resize()
        self._asked_to_stop |= number == signal.SIGTSTP
        self.job.signal(number)
        if number in _ENDING:
            self._stop_asking()  # Its clean-up must not wait behind a question.
            self.prompt = None
            self.job.signal(signal.SIGCONT)
            self._deadline = min(self._deadline, time.monotonic() + self.grace)

    def _suspend(self) -> None:
        """Only where a user is there to resume us: a command must not freeze an unattended gate."""
        by_keyboard = self.terminal is not None and self.terminal.attached
        if not (self._asked_to_stop or by_keyboard):
            return
        self._asked_to_stop = False
        if self.terminal:
            self.terminal.detach()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        # The user's terminal was raw, so the rest of our pipeline has not heard of the Ctrl-Z.
        os.kill(0 if by_keyboard else os.getpid(), signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        if self.terminal:
            self.terminal.attach()
        self.job.signal(signal.SIGCONT)
