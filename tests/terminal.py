"""Commands on a terminal of a given width."""

import os
import re
import select
import subprocess
import termios
from contextlib import suppress

from tests.user import ORCH

STYLE = r"\x1b\[([0-9;]*)m"


class Terminal:
    def __init__(self, user, argv, columns=80, **env):
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (24, columns))
        self._first_modes = termios.tcgetattr(self._master)
        env = user.env | {"TERM": "xterm", "NO_COLOR": "", "PATH": f"{ORCH.parent}:{user.env['PATH']}"} | env
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = subprocess.Popen(argv, cwd=user.cwd, env=env, start_new_session=True, **streams)
        os.close(slave)
        self._seen = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    @property
    def is_as_it_was(self):
        return termios.tcgetattr(self._master) == self._first_modes

    def hang_up(self):
        with open(os.devnull) as null:
            os.dup2(null.fileno(), self._master)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def read(self, until=None):
        """All that has appeared, once it holds `until` or the command has ended."""
        with suppress(OSError):
            while until is None or until not in re.sub(STYLE, "", self._seen.decode(errors="replace")):
                assert select.select([self._master], [], [], 90)[0], self._seen
                self._seen += os.read(self._master, 65536)
        return self._seen.decode(errors="replace").replace("\r\n", "\n")

    def sees(self, text):
        assert text in re.sub(STYLE, "", self.read(until=text))


def on_terminal(user, *arguments, columns=80, **env):
    with Terminal(user, [ORCH, *map(str, arguments)], columns, **env) as terminal:
        return terminal.read()
