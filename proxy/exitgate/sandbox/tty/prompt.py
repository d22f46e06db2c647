"""Asking the person at `run`'s terminal about a held request.

While a question is open, the command's output waits and it gets no keys, so it can neither read the question
nor draw over it. Yes is a code made for that one question: nothing typed ahead, nothing that the command made
the terminal say, and no answer to a question that the command drew itself can be it.
"""

import re
import secrets
from dataclasses import dataclass

from exitgate.approvals import view
from exitgate.approvals.queue import Answer, ApprovalQueue, HeldRequest, user_name
from exitgate.approvals.view import parse_duration, spell_duration
from exitgate.sandbox.tty.terminal import TerminalRelay

_CODE_LETTERS = "23456789bcdfghjkmpqrstvwxz"
_CODE_LENGTH = 4
_TRIES = 3
_LINE_CHARS = 40
_INTERRUPT, _END_OF_INPUT, _ERASE_LINE = "\x03\x04\x15"
_NOT_TYPED = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|O.)")
"""Arrow keys, and the terminal's reports of focus, mouse and paste."""
# The command may have left the terminal in any state. In order: end an open sequence, show at once, use ASCII
# in plain style, overwrite, wrap, lift the margins but keep the cursor's place, show it, and clear below it.
_PLAIN = "\x18\x1b\\\x1b[?2026l\x0f\x1b(B\x1b[0m\x1b[4l\x1b[?7h\x1b7\x1b[?69l\x1b[r\x1b8\x1b[?25h\n\x1b[J"


@dataclass(slots=True)
class _Question:
    held: HeldRequest
    code: str = ""
    typed: str = ""
    tries: int = 0


class ApprovalPrompt:
    def __init__(self, terminal: TerminalRelay, approvals: ApprovalQueue) -> None:
        self._terminal = terminal
        self._approvals = approvals
        self._question: _Question | None = None
        self._unanswered = False

    @property
    def open(self) -> bool:
        return self._question is not None

    def refresh(self) -> None:
        """Keeps the screen in step with what is waiting."""
        self._approvals.attended = self._terminal.exclusive
        waiting = self._approvals.waiting() if self._approvals.attended else []
        if self._question and self._question.held not in waiting:
            self.close("It is no longer waiting.")
        elif waiting and not self._question and self._terminal.borrow():
            self._ask(waiting[0], others=len(waiting) - 1)

    def close(self, message: str = "Not answered here.") -> None:
        if self._question:
            self._question = None
            self._terminal.say(f"\nexitgate: {message}\n")
            self._terminal.give_back()

    def take_keys(self) -> None:
        for key in _NOT_TYPED.sub("", self._terminal.read_keys().decode("latin-1")):
            if self._question:
                self._take(self._question, key)

    def _ask(self, held: HeldRequest, others: int) -> None:
        rows, columns = self._terminal.size
        space = view.ScreenSpace(columns, body_lines=max(3, rows - 21), field_lines=3)
        more = f" ({others} more after it)" if others else ""
        lines = [
            f"exitgate: this request needs your approval within {view.seconds_left(held)} s{more}",
            *view.describe(held, space),
            f"  In full: exitgate approvals show {held.id}",
        ]
        # Between two questions the command can clear the screen, so that the second looks like the first.
        if self._unanswered:
            lines.append("THIS IS ANOTHER REQUEST: the last question ended without your answer.")
        self._unanswered = True
        self._terminal.say(_PLAIN + "\n".join(lines))
        self._question = _Question(held)
        self._offer(self._question)

    def _offer(self, question: _Question) -> None:
        question.code = code = "".join(secrets.choice(_CODE_LETTERS) for _ in range(_CODE_LENGTH))
        question.typed = ""
        self._terminal.say(f'\nType {code} to send it once, "{code} 10m" to allow repeats, or n to deny: ')

    def _take(self, question: _Question, key: str) -> None:
        if key in "\r\n":
            self._judge(question)
        elif key == _INTERRUPT:
            self._settle(question, approve=False)
            self._terminal.type(key.encode())
        elif key == _END_OF_INPUT:
            self._settle(question, approve=False)
        elif key in ("\b", "\x7f", _ERASE_LINE):
            kept = "" if key == _ERASE_LINE else question.typed[:-1]
            self._terminal.say("\b \b" * (len(question.typed) - len(kept)))
            question.typed = kept
        elif " " <= key <= "~" and len(question.typed) < _LINE_CHARS:
            question.typed += key
            self._terminal.say(key)

    def _judge(self, question: _Question) -> None:
        word, _, time = question.typed.strip().lower().partition(" ")
        if word == question.code:
            try:
                self._settle(question, approve=True, seconds=parse_duration(time) if time else None)
            except ValueError as error:
                self._terminal.say(f"\nAfter the code, {error}.")
                self._offer(question)
            return
        question.tries += 1
        if word in ("n", "no") or question.tries == _TRIES:
            self._settle(question, approve=False)
        else:
            self._terminal.say("\nThat is not the code.")
            self._offer(question)

    def _settle(self, question: _Question, *, approve: bool, seconds: float | None = None) -> None:
        self._unanswered = False
        if not self._approvals.settle(question.held.id, Answer(approve, user_name(), "prompt", seconds)):
            self.close("It is no longer waiting.")
        elif approve:
            self.close(f"Approved for {spell_duration(seconds)}." if seconds else "Approved once.")
        else:
            self.close("Denied.")
