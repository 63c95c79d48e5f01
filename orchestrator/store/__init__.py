"""What Orch keeps on disk: the config, journals, events and workspaces."""
