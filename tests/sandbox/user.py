"""The other end of the user's terminal, held as a terminal emulator would."""

import fcntl
import os
import select
import termios


class User:
    def __init__(self, box):
        self.box, self.unread = box, ""
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (31, 97))
        self.mode = termios.tcgetattr(self.slave)

    def start(self, *arguments, **streams):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave) | streams
        own = lambda: fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0)  # noqa: E731
        return self.box.start(*arguments, **streams, start_new_session=True, preexec_fn=own)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def sees(self, text):
        """Gives what was shown before it."""
        while text not in self.unread:
            assert select.select([self.master], [], [], 20)[0], f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.master, 65536).decode()
        before, _, self.unread = self.unread.partition(text)
        return before

    def is_asked(self):
        """Gives what `run`'s question shows, and the code that approves it."""
        shown, code = self.sees("Type "), self.sees(" to send it")
        self.sees("to deny: ")
        return shown, code

    @property
    def restored(self):
        return termios.tcgetattr(self.slave) == self.mode

    def close(self):
        os.close(self.master)
        os.close(self.slave)
