"""The long-lived supervisor."""
