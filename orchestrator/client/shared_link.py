"""One line to the daemon for any number of waiting tasks, none of which holds a thread or a descriptor."""

import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress

from orchestrator.client.link import Link
from orchestrator.store.config import Config
from orchestrator.store.home import Home

_BEAT_S = 1
_POLLS_A_SECOND = 2000  # journals, with no daemon on this host
_CHECKS_A_SECOND = 100  # with one, in case it has missed something


class Exchange:
    """Its thread holds the real link, and ends soon after the last extension has left."""

    def __init__(self, home: Home, config: Config) -> None:
        self.home, self.config = home, config
        self.lock = threading.Lock()
        self._by_job: dict[int | None, set[Extension]] = {}  # under None, those that hear of every job
        self._untold: set[int] = set()
        self._unwanted: set[int] = set()
        self._sizes: dict[int, int] = {}
        self._sized_at = 0.0
        self._doorbell: int | None = None  # while the thread runs

    def add(self, extension: Extension, keys: Collection[int | None]) -> None:
        with self.lock:
            for key in keys:
                self._by_job.setdefault(key, set()).add(extension)
            self._untold.update(key for key in keys if key is not None)
            if self._doorbell is None:
                self._doorbell = os.eventfd(0)
                threading.Thread(target=self._run, args=[self._doorbell], name="orch", daemon=True).start()
            os.eventfd_write(self._doorbell, 1)

    def remove(self, extension: Extension, keys: Collection[int | None]) -> None:
        with self.lock:
            for key in self._by_job.keys() & keys:
                self._by_job[key].discard(extension)
                if not self._by_job[key]:
                    del self._by_job[key]
                    self._unwanted.update(() if key is None else [key])

    def _run(self, doorbell: int) -> None:
        with closing(Link(self.home, self.config)) as link:
            link.interrupt = doorbell
            try:
                while self._pass_on_wishes(link, doorbell):
                    changed = link.changes(_BEAT_S)
                    self._spread(self._grown(polling=link.fileno() is None) if changed is None else changed)
            except Exception as error:
                with self.lock:
                    for extension in set().union(*self._by_job.values()):
                        extension.fail(error)
                    self._by_job.clear()
                    self._doorbell = None
            finally:
                os.close(doorbell)

    def _pass_on_wishes(self, link: Link, doorbell: int) -> bool:
        with self.lock:
            os.eventfd_write(doorbell, 1)  # so that the read cannot block
            rung = os.eventfd_read(doorbell) > 1
            if not (rung or self._by_job):
                self._doorbell = None
                return False
            link.forget(self._unwanted.difference(self._by_job))
            untold, everything = self._untold, None in self._by_job
            self._untold, self._unwanted = set(), set()
        if rung:
            link.tell(untold, everything=everything)
        return True

    def _spread(self, job_ids: set[int]) -> None:
        with self.lock:
            for key in [*job_ids, None]:
                for extension in self._by_job.get(key, ()):
                    extension.hear(key)

    def _grown(self, *, polling: bool) -> set[int]:
        """When any job may have changed. A look at a journal's size costs far less than waking its waiters."""
        rate = _POLLS_A_SECOND if polling else _CHECKS_A_SECOND
        if time.monotonic() - self._sized_at < len(self._by_job) / rate:
            return set()
        self._sized_at = time.monotonic()
        with self.lock:
            job_ids = [key for key in self._by_job if key is not None]
        before, self._sizes = self._sizes, dict.fromkeys(job_ids, 0)
        for job_id in job_ids:
            # Opening it makes a network file system ask the server.
            with suppress(FileNotFoundError), open(self.home.active_path(job_id), "rb", buffering=0) as journal:
                self._sizes[job_id] = journal.seek(0, os.SEEK_END)
        return {job_id for job_id, size in self._sizes.items() if not size or size != before.get(job_id)}


class Extension(Link):
    """A link that never waits for news. It sets `patience` instead, and calls `wake` when there is some."""

    def __init__(self, exchange: Exchange, wake: Callable[[], None]) -> None:
        super().__init__(exchange.home, exchange.config)
        self._exchange = exchange
        self._wake = wake
        self._keys: set[int | None] = set()
        self._error: Exception | None = None
        self.patience = 0.0

    def tell(self, job_ids: Collection[int] = (), *, everything: bool = False) -> None:
        if keys := [*job_ids, None] if everything else [*job_ids]:
            self._keys.update(keys)
            self._exchange.add(self, keys)

    def sync(self, job_ids: Collection[int] = (), *, everything: bool = False) -> None:
        with closing(Link(self.home, self.config)) as link:
            link.sync(job_ids, everything=everything)

    def changes(self, timeout: float) -> set[int] | None:
        with self._exchange.lock:
            if self._error:
                raise self._error
            changed, self._changed = self._changed, set()
            self.patience = timeout if changed == set() else 0
        return changed

    def forget(self, job_ids: Collection[int]) -> None:
        self.patience = 0  # these may have been the last, and then no news will come
        self._keys.difference_update(job_ids)
        self._exchange.remove(self, job_ids)

    def close(self) -> None:
        self._exchange.remove(self, self._keys)

    def hear(self, job_id: int | None) -> None:
        """None stands for any job."""
        if self._changed == set():
            self._wake()
        if job_id is None:
            self._changed = None
        elif self._changed is not None:
            self._changed.add(job_id)

    def fail(self, error: Exception) -> None:
        self._error = error
        self._wake()
