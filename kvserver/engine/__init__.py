"""Runs commands: declarations, admission, dispatch, and each client's state."""
