"""startJob: submits a workspace's job, once however often it is called."""

import argparse
import gc
import sys
from typing import NoReturn

from orchestrator.gria import lock
from orchestrator.gria.workspace import checked_workspace, checked_wrapper, require_files, work_directory
from orchestrator.system.entry import run_command
lazy from orchestrator.client.link import Link
lazy from orchestrator.gria import submission
lazy from orchestrator.inputs.constraints import parse_constraints, workspace_constraints
lazy from orchestrator.store.home import Home


def main() -> NoReturn:
    gc.disable()  # it would only rescan the modules as they load
    run_command("startJob", lambda: _start(_parse(sys.argv[1:])))


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="startJob",
        usage="startJob -d WORKSPACE -e WRAPPER [-r NAME=VALUE ...] [-- ARGUMENT ...]",
        description="Submit a workspace's job. Exit 0 means that the resource manager has it. It is safe to repeat.",
        color=False,
    )
    parser.add_argument("-d", dest="workspace", required=True, help="the workspace, as an absolute path")
    parser.add_argument("-e", dest="wrapper", required=True, help="the program to run in the workspace's work/")
    parser.add_argument(
        "-r",
        dest="constraints",
        metavar="NAME=VALUE",
        nargs="*",
        action="extend",
        default=[],
        help="constraints, such as WallClockTime=3600 PhysicalMemory=2G",
    )
    end = words.index("--") if "--" in words else len(words)
    return parser.parse_args(words[:end], argparse.Namespace(arguments=words[end + 1 :]))


def _start(given: argparse.Namespace) -> int:
    workspace = checked_workspace(given.workspace)
    with lock.held(workspace):
        # The lazy imports are most of our run. They load from here on, so that the caller sees the lock at once.
        link = Link(Home())
        profile = link.config.profile()
        # Before the checks, as a job may have used up its inputs.
        if submission.is_taken(link, workspace):
            print(f"startJob: the job of {workspace!r} was accepted before. Nothing was submitted.", file=sys.stderr)
            return 0
        wrapper = checked_wrapper(given.wrapper)
        resources, staged = workspace_constraints(workspace, parse_constraints(given.constraints))
        require_files(workspace, wrapper, profile, staged)
        submission.submit(link, workspace, work_directory(workspace), [wrapper, *given.arguments], profile, resources)
    return 0
