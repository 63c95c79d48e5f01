"""HyperQueue through its Python package, which runs server and workers inside this process."""

import os
import time
from pathlib import Path

from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

from benchmarks.cases.common import Meter, Result, idle, main


def _cluster(worker: WorkerConfig | None) -> LocalCluster:
    Path("server").mkdir()
    return LocalCluster(str(Path("server").resolve()), worker)


def _job(indices: range) -> Job:
    job = Job()
    for i in indices:
        job.program(["/bin/true", str(i)], stdout=f"{i}.out", stderr=f"{i}.err")
    return job


def packed(workers: str) -> Result:
    """Its wait returns on whole seconds, so the clock stops when the last task's output file is made."""
    with _cluster(WorkerConfig(cores=2)) as cluster:
        for _ in range(1, int(workers)):
            cluster.start_worker(WorkerConfig(cores=2))
        time.sleep(0.5)
        client = cluster.client()
        client.wait_for_jobs([client.submit(_job(range(-1, 0)))])
        with Meter() as meter:
            assert client.wait_for_jobs([client.submit(_job(range(10_000)))])
    starts = [path.stat().st_mtime for path in Path().glob("*.out")]
    assert len(starts) == 10_001
    return {"per_s": 10_000 / (max(starts) - meter.start)}


def hold() -> Result:
    """100,000 tasks and no worker. The server is a child, so that its memory is its own."""
    ready, done = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        os.close(done[1])
        server = _cluster(None)
        os.write(ready[1], server.cluster.server_dir.encode())
        os.read(done[0], 1)
        os._exit(0)
    client = Client(os.read(ready[0], 4096).decode())
    with Meter() as meter:
        for first in range(0, 100_000, 10_000):
            client.submit(_job(range(first, first + 10_000)))
    result = meter.rate(100_000) | idle(5, pid)
    os.close(done[1])
    os.waitpid(pid, 0)
    return result


main(packed, hold)
