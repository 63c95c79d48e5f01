"""Files, processes and the log."""
