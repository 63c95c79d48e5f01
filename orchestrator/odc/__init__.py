"""ODC resource plugins."""
