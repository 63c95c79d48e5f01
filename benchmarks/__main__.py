"""Installs the peers, runs them beside Orch on a real Slurm, and prints the table. Needs root on Debian."""

import argparse
import os
import signal
import statistics
import sys
from pathlib import Path

from benchmarks import chart, rig
from benchmarks.targets import TARGETS, Outcome, Target

_INSIDE = "BENCHMARKS_ISOLATED"
_SLOW = ("slurm", "few_packed", "hold", "million")  # these repeat themselves or idle for a minute, and run once


def isolate() -> None:
    """Starts again where there is only loopback, as some peers open ports."""
    set_up = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'
    argv = ["unshare", "--net", "sh", "-c", set_up, "sh", sys.executable, "-m", "benchmarks", *sys.argv[1:]]
    os.execvpe("unshare", argv, os.environ | {_INSIDE: "yes"})


def compare(targets: list[Target], rounds: int) -> list[Outcome]:
    results: dict[str, list[dict[str, float]]] = {case: [] for target in targets for case in target.cases}
    for number in range(rounds):
        for case, own in results.items():
            if number == 0 or case.split()[1] not in _SLOW:
                own.append(rig.measure(case))
                print(case, {key: round(value, 2) for key, value in own[-1].items()}, file=sys.stderr)

    def outcome(target: Target) -> Outcome:
        ours, *theirs = (statistics.median(result[target.key] for result in results[case]) for case in target.cases)
        return Outcome(target, ours, (max if target.higher_is_better else min)(theirs or [target.theirs]))

    return list(map(outcome, targets))


def main() -> int:
    groups = list(dict.fromkeys(target.group for target in TARGETS))
    parser = argparse.ArgumentParser(prog="benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--rounds", type=int, default=3, help="medians are taken over this many")
    parser.add_argument("--chart", type=Path, metavar="SVG")
    arguments = parser.parse_args()
    targets = [target for target in TARGETS if target.group in arguments.only]
    peers = sorted({case.split()[0] for target in targets for case in target.cases} & rig.PEERS.keys())
    if _INSIDE not in os.environ:
        rig.install(peers)
        isolate()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cluster is taken down
    outcomes = compare(targets, arguments.rounds)
    print("| Measure | Orch | Beside | Theirs | Ratio | Goal | Met |\n|---|---:|---|---:|---:|---:|---|")
    print("\n".join(outcome.as_row() for outcome in outcomes))
    print("\n" + ", ".join(f"{peer} {rig.version(peer)}" for peer in peers))
    if arguments.chart:
        arguments.chart.write_text(chart.draw(outcomes))
    return 0 if all(outcome.is_met for outcome in outcomes) else 1


sys.exit(main())
