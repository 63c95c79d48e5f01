"""One module a tool. Each call makes one measurement, in the tool's own environment, and prints a JSON line."""
