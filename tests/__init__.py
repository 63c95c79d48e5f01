"""Orch's tests."""
