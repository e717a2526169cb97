"""Runs the treespec command on a pseudo-terminal, which is its controlling one, as a person would."""

import fcntl
import os
import pty
import re
import select
import termios

from command import Command
from programs import PATIENCE

# The line editor turns bracketed paste on once it has taken the terminal.
PROMPT = "\x1b[?2004h"
ESCAPE = re.compile(r"\x1b\[[?\d;]*[A-Za-z]")


class Terminal(Command):
    def __init__(self, *arguments, variables=(), **streams):
        self._keyboard, self._device = pty.openpty()
        termios.tcsetwinsize(self._device, (24, 200))
        self._modes = termios.tcgetattr(self._device)
        self._unread = b""
        environment = os.environ | {"TERM": "xterm", "LC_ALL": "C", "NO_COLOR": "", "EDITRC": os.devnull}
        super().__init__(
            *arguments,
            env=environment | dict(variables),
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **dict.fromkeys(["stdin", "stdout", "stderr"], self._device) | streams,
        )

    def __exit__(self, *_):
        super().__exit__()
        os.close(self._keyboard)
        os.close(self._device)

    def type(self, keys):
        os.write(self._keyboard, keys.encode(errors="surrogateescape"))

    def until(self, text):
        """All that is shown before the text next comes."""
        while text.encode() not in self._unread:
            assert select.select([self._keyboard], [], [], PATIENCE)[0], self._unread
            self._unread += os.read(self._keyboard, 1 << 16)
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode().replace("\r\n", "\n")

    def say(self, keys):
        """Types at the prompt, and gives what is shown after the line, up to the next prompt."""
        self.type(keys)
        self.until("\x1b[?2004l")
        return self.until(PROMPT)

    def is_as_it_was(self):
        return termios.tcgetattr(self._device) == self._modes
