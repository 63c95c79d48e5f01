"""Orch runs jobs on batch schedulers, ssh hosts or this machine. Programs use `orchestrator.api`."""

__version__ = "0.1.0"
