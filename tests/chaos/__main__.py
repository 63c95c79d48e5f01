"""python -m tests.chaos chains|packed|storm SIZE: kills of the daemon, tasks, and jobs respectively."""

import argparse
import json
import shutil
import signal
import tempfile
import time

from tests.chaos.local import chains, packed
from tests.chaos.storm import storm

SCENARIOS = {"chains": chains, "packed": packed, "storm": storm}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scenario", choices=SCENARIOS)
parser.add_argument("size", type=int)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers are stopped
directory, began = tempfile.mkdtemp(prefix="orch-chaos-"), time.monotonic()
print(f"Working in {directory}, which stays if the run fails.", flush=True)
figures = SCENARIOS[options.scenario](directory, options.size, options.seed)
print(json.dumps(figures | {"seconds": round(time.monotonic() - began)}, indent=2))
shutil.rmtree(directory)
