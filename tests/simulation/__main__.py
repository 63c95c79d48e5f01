"""python -m tests.simulation --histories 100000, or --replay SEED for one history's story."""

import argparse
import gc
import multiprocessing
import os
import re
import sys
import time
import traceback
from collections import Counter
from contextlib import nullcontext

from tests.simulation import history
from tests.simulation.mutants import MUTANTS


def replay(seed):
    played, error = history.run(seed)
    print("\n".join(played.world.trace))
    if error:
        traceback.print_exception(error, limit=-8, chain=False, file=sys.stdout)
    return bool(error)


def summary(seed):
    began = time.process_time()
    played, error = history.run(seed)
    counts = {"histories": 1, "jobs": len(played.audit.ledgers), "attempts": len(played.audit.results)}
    return (
        seed,
        counts | {"CPU ms": round(1000 * (time.process_time() - began))},
        played.world.struck,
        error and repr(error),
    )


def explore(seeds, seconds, workers):
    began, totals, faults, failures = time.monotonic(), Counter(), Counter(), {}
    gc.freeze()
    gc.set_threshold(50_000)
    # Forked workers keep the mutant, if there is one.
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        for seed, counts, struck, error in pool.imap(summary, seeds, chunksize=20):
            totals.update(counts)
            faults.update(struck)
            if error:
                kind = re.sub(r"\(?\d.*", "", error)
                if len(failures.get(kind, ())) < 8:
                    print(f"seed {seed}: {error}", flush=True)
                failures.setdefault(kind, []).append(seed)
            if totals["histories"] % 5000 == 0:
                print(f"{totals['histories']} histories, {sum(map(len, failures.values()))} failed", flush=True)
            if time.monotonic() - began > seconds:
                break
    print(f"{dict(totals)} in {time.monotonic() - began:.0f} s")
    print(f"{faults.total()} faults: {dict(faults)}")
    for kind, found in failures.items():
        print(f"FAILED {len(found)} times: {kind.strip()} Replay with --replay, from seeds {found[:8]}")
    return bool(failures)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--histories", type=int, default=1000)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
parser.add_argument("--seconds", type=float, default=float("inf"), help="stop early, after this long")
parser.add_argument("--replay", type=int, metavar="SEED")
parser.add_argument("--without", choices=MUTANTS, help="take a safeguard away")
options = parser.parse_args()
with MUTANTS[options.without]() if options.without else nullcontext():
    if options.replay is not None:
        sys.exit(replay(options.replay))
    sys.exit(explore(range(options.first, options.first + options.histories), options.seconds, options.workers))
