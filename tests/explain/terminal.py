"""Commands on a terminal of a given width."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
from contextlib import suppress

from tests.user import ORCH


class Terminal:
    def __init__(self, user, argv, columns=80, **env):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
        env = user.env | {"TERM": "xterm", "NO_COLOR": "", "PATH": f"{ORCH.parent}:{user.env['PATH']}"} | env
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self._process = subprocess.Popen(argv, cwd=user.cwd, env=env, start_new_session=True, **streams)
        os.close(slave)
        self._seen = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._master)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def read(self, until=None):
        """All that has appeared, once it holds `until` or the command has ended."""
        with suppress(OSError):
            while until is None or until.encode() not in self._seen:
                assert select.select([self._master], [], [], 90)[0], self._seen
                self._seen += os.read(self._master, 65536)
        return self._seen.decode(errors="replace").replace("\r\n", "\n")


def on_terminal(user, *arguments, columns=80, **env):
    with Terminal(user, [ORCH, *map(str, arguments)], columns, **env) as terminal:
        return terminal.read()
