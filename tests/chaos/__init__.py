"""Real commands, daemons and servers, killed and frozen while jobs keep a tally of their own."""
