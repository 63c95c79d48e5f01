"""The real daemon and engine on a virtual clock, among a scheduler, nodes and a file system that misbehave."""
