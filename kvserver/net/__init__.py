"""Listeners and connections, driven by gevent's I/O watchers."""
