"""What is compared with what, and the ratio that we aim for."""

from dataclasses import dataclass

UNITS = {"per_s": "/s", "seconds": " s", "restart_s": " s", "mib": " MiB", "cpu_percent": "%"}  # all else is in ms


@dataclass(frozen=True)
class Target:
    group: str
    measure: str
    ours: str  # a case
    key: str  # of its result. Rates should be high, and all else low.
    rival: str
    theirs: tuple[str, ...] | float  # the best of these cases, or a fixed limit
    goal: float  # ours over theirs

    @property
    def higher_is_better(self) -> bool:
        return self.key == "per_s"

    @property
    def cases(self) -> tuple[str, ...]:
        return (self.ours, *self.theirs) if isinstance(self.theirs, tuple) else (self.ours,)


_ONE_BY_ONE = ("ert submit", "submitit submit", "psij submit")
_HYPERQUEUE = ("hyperqueue packed 1", "hyperqueue packed 2")
_COSTS = {"submit": "seconds", "memory": "mib", "idle CPU": "cpu_percent", "restart": "restart_s"}
_ROWS = (
    ("start", "startJob, no daemon running", "orch start_job cold", "ms", "PSI/J", ("psij one_shot",), 0.8),
    ("start", "startJob, daemon running", "orch start_job warm", "ms", "PSI/J", ("psij one_shot",), 0.8),
    ("start", "orch submit", "orch one_shot", "ms", "submitit", ("submitit one_shot",), 0.6),
    ("notice", "Last act to event", "orch notice local", "ms", "tuned submitit", ("submitit notice tuned",), 0.5),
    ("notice", "The same, no file events", "orch notice network", "ms", "submitit", ("submitit notice plain",), 0.5),
    ("packed", "10,000 packed tasks", "orch packed", "per_s", "tuned Parsl", ("parsl packed",), 2),
    ("packed", "10,000 packed tasks", "orch packed", "per_s", "HyperQueue", _HYPERQUEUE, 1.5),
    ("packed", "10,000 packed tasks", "orch packed", "per_s", "xargs -P2", ("floor packed",), 0.8),
    ("local", "1,000 separate local jobs", "orch local", "per_s", "PSI/J", ("psij local",), 2),
    ("submit", "500 jobs by --file", "orch submit", "per_s", "best peer", _ONE_BY_ONE, 2),
    ("submit", "500 jobs that all differ", "orch differing", "per_s", "xargs -P2 sbatch", ("floor differing",), 0.8),
    ("submit", "10,000-task sweep", "orch sweep", "per_s", "submitit arrays", ("submitit sweep",), 4),
    ("slurm", "200 Slurm jobs to their end", "orch slurm", "per_s", "raw sbatch", ("floor slurm",), 0.9),
    ("slurm", "200 Slurm jobs, packed", "orch few_packed", "per_s", "tuned PSI/J", ("psij slurm",), 10),
    ("slurm", "200 Slurm jobs, packed", "orch few_packed", "per_s", "xargs in one job", ("floor few_packed",), 0.8),
    ("hold", "10,000 queued jobs: memory", "orch hold 10000", "mib", "PSI/J", ("psij hold",), 1),
    ("hold", "10,000 queued jobs: idle CPU", "orch hold 10000", "cpu_percent", "limit", 0.5, 1),
    ("hold", "10,000 queued jobs: restart", "orch hold 10000", "restart_s", "limit", 2, 1),
    *(
        ("scale", f"100,000 queued jobs: {what}", "orch hold 100000", key, "10,000", ("orch hold 10000",), 10)
        for what, key in _COSTS.items()
    ),
    *(
        ("million", f"1,000,000 tasks: {what}", "orch million", key, "HyperQueue, 100,000", ("hyperqueue hold",), 0.5)
        for what, key in (("memory", "mib"), ("submit", "seconds"))
    ),
    ("million", "1,000,000 tasks: idle CPU", "orch million", "cpu_percent", "limit", 1, 1),
    *(
        ("commands", f"1,000,000 tasks: {what}", "orch commands 1000000", key, "ten tasks", ("orch commands 10",), 3)
        for what, key in (("ls", "ls"), ("show", "show"), ("cancel one", "cancel_task"), ("cancel all", "cancel_all"))
    ),
)  # fmt: skip
TARGETS = [Target(*row) for row in _ROWS]


@dataclass(frozen=True)
class Outcome:
    target: Target
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def lead(self) -> float:
        """How many times better we are."""
        return self.ratio if self.target.higher_is_better else 1 / self.ratio

    @property
    def is_met(self) -> bool:
        return self.ratio >= self.target.goal if self.target.higher_is_better else self.ratio <= self.target.goal

    def as_row(self) -> str:
        target, unit = self.target, UNITS.get(self.target.key, " ms")
        ours, theirs = (f"{x:,.0f}{unit}" if x >= 100 else f"{x:.3g}{unit}" for x in (self.ours, self.theirs))
        goal = f"{'≥' if target.higher_is_better else '≤'} {target.goal:g}"
        verdict = "yes" if self.is_met else "**no**"
        return f"| {target.measure} | {ours} | {target.rival} | {theirs} | {self.ratio:.2f} | {goal} | {verdict} |"
