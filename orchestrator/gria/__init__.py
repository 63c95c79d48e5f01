"""GRIA's platform scripts: startJob, checkJob and killJob."""
