"""python -m tests.simulation --histories 100000, or --replay SEED for one history's story."""

import argparse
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


def explore(seeds, seconds):
    began, totals, faults, failures = time.monotonic(), Counter(), Counter(), {}
    for seed in seeds:
        played, error = history.run(seed)
        totals.update(histories=1, jobs=len(played.audit.ledgers), attempts=len(played.audit.results))
        faults.update(played.world.struck)
        if error:
            kind = re.sub(r"[\d(].*", "", str(error)) or repr(error)
            if kind not in failures:
                print(f"seed {seed}: {error!r}", flush=True)
            failures.setdefault(kind, []).append(seed)
        if time.monotonic() - began > seconds:
            break
    print(f"{dict(totals)} in {time.monotonic() - began:.0f} s ({time.process_time():.0f} s of CPU)")
    print(f"faults: {dict(faults)}")
    for kind, found in failures.items():
        print(f"FAILED {len(found)} times: {kind.strip()} Replay with --replay, from seeds {found[:8]}")
    return bool(failures)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--histories", type=int, default=1000)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--seconds", type=float, default=float("inf"), help="stop early, after this long")
parser.add_argument("--replay", type=int, metavar="SEED")
parser.add_argument("--without", choices=MUTANTS, help="take a safeguard away")
options = parser.parse_args()
with MUTANTS[options.without]() if options.without else nullcontext():
    if options.replay is not None:
        sys.exit(replay(options.replay))
    sys.exit(explore(range(options.first, options.first + options.histories), options.seconds))
