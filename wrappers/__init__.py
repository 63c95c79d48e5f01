"""The POSIX sh that runs on nodes."""
