"""Submitting and tracking, shared by the daemon and the one-shot commands."""
