"""Playing the scheduler's part in a dialect's conversation."""

import shlex

from orchestrator.backends.dialect import Request
from orchestrator.backends.registry import backend_class
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.system.commands import Reply

KINDS = ("slurm", "pbs", "torque", "sge", "condor", "lsf")
TOKEN = "orch-1a2b3c"


def dialect(kind, **options):
    profile = Profile(name=kind, type=kind, options=options)
    return backend_class(profile)(profile)


def request(directory="/data/w", size=1, throttle=None, **resources):
    return Request(
        token=TOKEN,
        script=f"{directory}/job",
        log=f"{directory}/log",
        resources=Resources(**resources),
        size=size,
        throttle=throttle,
    )


def out(text):
    return Reply(0, text)


def err(text, code=1):
    return Reply(code, "", text)


def play(talk, *replies, calls=None):
    """Gives the replies in turn, and the last to every further call."""
    replies = list(replies)
    try:
        call = next(talk)
        while True:
            if calls is not None:
                calls.append(call)
            call = talk.send(replies.pop(0) if len(replies) > 1 else replies[0])
    except StopIteration as done:
        return done.value


def calls_of(talk, *replies):
    calls = []
    play(talk, *replies, calls=calls)
    return calls


def lines(kind, options=None, **resources):
    return dialect(kind, **options or {}).directives(Resources(**resources))


def words_of(directives):
    return shlex.split(" ".join(directives))
