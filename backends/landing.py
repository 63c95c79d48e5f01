"""Putting a host's report into our files. Jobs can write all that it holds, so no path in it goes unchecked."""

import io
import mmap
import os
import re
import shutil
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import IO

from orchestrator.backends.dialect import UnreachableError
from orchestrator.backends.staging import EVERYTHING, Plan, Slot, is_ours
from orchestrator.core.evidence import Why
from orchestrator.core.text import printable
from orchestrator.store import markers
from orchestrator.system import files
from orchestrator.system.entry import describe

LOGS = (markers.STDOUT, markers.STDERR)
_MARKER_BYTES = 1024
_PUT_ASIDE = (*LOGS, markers.STARTED, markers.EXIT_CODE, markers.ENDED)


class _Section(io.RawIOBase):
    """A stretch of the report, as a file."""

    def __init__(self, descriptor: int, start: int, stop: int) -> None:
        self._descriptor, self._start, self._size, self._at = descriptor, start, stop - start, 0

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._size - self._at)
        data = os.pread(self._descriptor, left if size < 0 else min(size, left), self._start + self._at)
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at


def land(report: IO[bytes], cut: str, landings: Sequence[Landing]) -> tuple[bool, Exception | None]:
    """Whether there was news, and what went wrong. One launch's trouble does not keep back the others."""
    news, failures = False, dict[int, Exception]()
    for number, slot, kind, content in _sections(report, cut):
        news = True
        if number < len(landings) and number not in failures:
            try:
                landings[number].take(slot, kind, content)
            except (OSError, UnreachableError) as error:
                failures[number] = error
    return news, next(iter(failures.values()), None)


def _sections(report: IO[bytes], cut: str) -> Iterator[tuple[int, int, str, _Section]]:
    """The number of the launch, the slot, the kind and the content. The report must end in a section of its own."""
    if not os.fstat(report.fileno()).st_size:
        raise UnreachableError("the host's report did not arrive")
    with mmap.mmap(report.fileno(), 0, access=mmap.ACCESS_READ) as data:
        pattern = rb"\n%s (\d{1,9}) (\d{1,9}) ([a-z]+)\n" % cut.encode()
        heads = [(*head.span(), int(head[1]), int(head[2]), head[3].decode()) for head in re.finditer(pattern, data)]
    if not heads or heads[-1][4] != "end":
        raise UnreachableError("the host's report was cut short")
    for (_, start, number, slot, kind), (stop, *_) in pairwise(heads):
        yield number, slot, kind, _Section(report.fileno(), start, stop)


class Landing:
    """The news of one launch. Its markers come last, so whoever sees an end has the logs and the outputs too."""

    def __init__(self, plan: Plan, offsets: Mapping[int, Sequence[int]]) -> None:
        self.started: set[int] = set()
        self.finished: set[int] = set()
        self._plan = plan
        self._offsets = offsets
        self._begun = set(offsets)
        self._arrived: dict[int, set[str]] = {}
        self._mishaps: dict[int, str] = {}

    def take(self, number: int, kind: str, content: _Section) -> None:
        if number >= len(self._plan.slots):
            return
        slot = self._plan.slots[number]
        if kind == "markers":
            self._markers(content)
        elif kind == "started":
            self._begin(number)
        elif kind == "notice":
            files.replace(f"{self._plan.directory}/{slot.notice}", content.read(4096))
        elif f".{kind}" in LOGS:
            _write_log(slot, f".{kind}", content, self._offsets.get(number, (0, 0))[LOGS.index(f".{kind}")])
        elif kind == "unreadable":
            self._mishaps[number] = "some of it could not be read on the host"
        elif kind == "outputs" and not os.path.exists(f"{self._plan.claim(number)}.end"):
            try:
                self._outputs(slot, content, self._arrived.setdefault(number, set()))
            except OSError as error:
                self._mishaps[number] = describe(error)
            except (tarfile.TarError, KeyError, ValueError, OverflowError) as error:
                self._mishaps[number] = str(error)

    def _begin(self, number: int) -> None:
        if number not in self._begun:
            self._begun.add(number)
            _prepare_workspace(self._plan.slots[number])

    def _markers(self, content: _Section) -> None:
        plan = self._plan
        pattern = re.compile(rf"\.claim\.{re.escape(plan.token)}\.(\d{{1,9}})(\.end)?")
        try:
            with tarfile.open(fileobj=content, mode="r:") as archive:
                for entry in archive:
                    if (name := pattern.fullmatch(entry.name)) and int(name[1]) < len(plan.slots):
                        source = archive.extractfile(entry) if entry.isreg() else None
                        self._marker(int(name[1]), bool(name[2]), entry, source.read(_MARKER_BYTES) if source else b"")
        except tarfile.TarError as error:
            raise UnreachableError(f"the host's markers cannot be read: {error}") from None

    def _marker(self, number: int, is_end: bool, entry: tarfile.TarInfo, text: bytes) -> None:
        claim, slot = self._plan.claim(number), self._plan.slots[number]
        if os.path.isdir(claim) or os.path.exists(f"{claim}.end"):
            return self.finished.add(number)
        if entry.isdir() and not is_end:
            markers.void([claim])
            return self.finished.add(number)
        if is_end:
            text = self._end(number, slot, text)
        elif text:
            self._begin(number)  # the claim may have got its line after the host had looked for one
        # The host's clock may be wrong, and the archive has whole seconds.
        _put(claim + ".end" * is_end, text, min(max(entry.mtime, self._plan.made_at), time.time()))
        return (self.finished if is_end else self.started).add(number) if text else None

    def _end(self, number: int, slot: Slot, text: bytes) -> bytes:
        code, _, rest = text.partition(b" ")
        missing = [path for path in slot.outputs if path not in self._arrived.get(number, ())]
        mishap = self._mishaps.get(number)
        if code == b"0" and missing and not mishap:
            mishap = f"the job made no file or directory {missing[0]}"
        if mishap:
            _remark(slot, f"its output did not come back: {mishap}")
            if code == b"0":
                code, rest = b"1", b"%s %s" % (Why.MISSING_OUTPUT.encode(), rest.partition(b" ")[2])
        if code.isdigit() and markers.output_path(slot.workspace, slot.attempt, "") == f"{slot.workspace}/":
            for name in (markers.EXIT_CODE, markers.ENDED):
                with suppress(FileNotFoundError, IsADirectoryError):
                    markers.write_marker(slot.workspace, name, int(code))
        return code + b" " + rest

    def _outputs(self, slot: Slot, content: _Section, arrived: set[str]) -> None:
        plan = self._plan
        with tarfile.open(fileobj=content, mode="r:") as archive:
            for entry in archive:
                name = os.path.normpath(entry.name)
                asked = [path for path in slot.outputs if path in (name, EVERYTHING) or name.startswith(f"{path}/")]
                target = os.path.join(slot.base, name)
                runs_the_job = is_ours(name) or (asked == [EVERYTHING] and name.startswith("job-"))
                if not asked or name.partition("/")[0] in ("", "..") or runs_the_job:
                    continue
                if not (entry.isdir() or entry.isreg() or entry.islnk()):
                    _remark(slot, f"{name} stays on the host: only plain files and directories come back")
                    continue
                directory = target if entry.isdir() else os.path.dirname(target)
                if plan.portal and not f"{os.path.realpath(directory)}/".startswith(f"{os.path.realpath(slot.base)}/"):
                    raise ValueError(f"{name} would land outside the workspace")
                os.makedirs(directory, 0o777 & ~plan.umask, exist_ok=True)
                if not entry.isdir() and (source := archive.extractfile(entry)):
                    _put_file(target, source, (0o777 if entry.mode & 0o100 else 0o666) & ~plan.umask)
                arrived.update(asked)


def log_size(slot: Slot, name: str) -> int:
    with suppress(OSError):
        return os.lstat(markers.output_path(slot.workspace, slot.attempt, name)).st_size
    return 0


def _prepare_workspace(slot: Slot) -> None:
    """Does here what the job file did there as it started."""
    workspace, earlier = slot.workspace, f"{slot.workspace}/{markers.EARLIER_ATTEMPTS}"
    files.make_private_directory(workspace)
    current = markers.read_tail(f"{earlier}/current").strip()
    last = int(current) if current.isdecimal() else 1
    if slot.attempt < last:
        return
    if slot.attempt > last:
        files.make_private_directory(f"{earlier}/{last}")
        for name in _PUT_ASIDE:
            with suppress(FileNotFoundError):
                os.rename(f"{workspace}/{name}", f"{earlier}/{last}/{name}")
        markers.write_marker(earlier, "current", slot.attempt)
    for name in (markers.STARTED, *LOGS):
        with suppress(FileExistsError):
            files.create(f"{workspace}/{name}", mode=0o644)


def _write_log(slot: Slot, name: str, content: _Section | io.BytesIO, offset: int) -> None:
    descriptor = files.open_regular(markers.output_path(slot.workspace, slot.attempt, name), os.O_WRONLY | os.O_CREAT)
    if descriptor is not None:
        with open(descriptor, "wb") as log:
            log.seek(offset)
            shutil.copyfileobj(content, log)


def _remark(slot: Slot, text: str) -> None:
    line = io.BytesIO(f"orch: {printable(text)}\n".encode())
    _write_log(slot, markers.STDERR, line, log_size(slot, markers.STDERR))


def _put(path: str, text: bytes, written_at: float) -> None:
    _put_file(path, io.BytesIO(text), files.PRIVATE_FILE, written_at)


def _put_file(path: str, source: IO[bytes], mode: int, written_at: float | None = None) -> None:
    partial = f"{os.path.dirname(path)}/.orch.{os.urandom(6).hex()}.partial"
    try:
        with open(partial, "xb") as file:
            os.fchmod(file.fileno(), mode)
            shutil.copyfileobj(source, file)
        if written_at:
            os.utime(partial, (written_at, written_at))
        os.rename(partial, path)
    finally:
        files.remove(partial)
