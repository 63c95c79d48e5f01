"""The file from which DDS starts agents over ssh."""

import os
import re
from collections.abc import Iterable

from orchestrator.core.errors import OrchError
from orchestrator.odc.hosts import SAFE_NAME, check_address

DEFAULT_WORK_DIR = "/tmp/wn_dds"
_BEGIN, _END = "@bash_begin@", "@bash_end@"


class SshFile:
    """One zone's settings, checked before any host is taken."""

    def __init__(self, zone: str, *, ssh_options: str, work_dir: str, slots: int, prologue: str) -> None:
        if not re.fullmatch(SAFE_NAME, zone):
            raise OrchError(f"the zone name {zone[:80]!r} cannot go into a worker's id. Use letters, digits and . _ -")
        for marker in (_BEGIN, _END):
            if any(marker in text for text in (ssh_options, work_dir, prologue)):
                raise OrchError(f"DDS takes any line with {marker} for an edge of the prologue. Leave it out.")
        self._zone = zone
        self._head = f"{_BEGIN}\n{prologue}\n{_END}\n\n" if prologue else ""
        self._tail = f"{_field(ssh_options)}, {_field(work_dir)}, {slots}\n"

    def listing(self, addresses: Iterable[str]) -> bytes:
        lines = [self._head]
        for address in addresses:
            check_address(address)
            lines.append(f"wn_{self._zone}_{address}, {address}, {self._tail}")
        return os.fsencode("".join(lines))


def _field(text: str) -> str:
    """Quotes for boost's escaped_list_separator."""
    if re.search(r"[\x00-\x08\x0a-\x1f]", text):
        raise OrchError(f"{text[:80]!r} has a line break or control character, which a DDS ssh file cannot hold.")
    escaped = re.sub(r'(["\\])', r"\\\1", text)
    return f'"{escaped}"' if "," in text else escaped
