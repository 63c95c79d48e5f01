"""Orch beside its peers: `make bench`."""
