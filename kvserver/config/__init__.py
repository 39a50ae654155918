"""Directives: their kinds, and redis.conf's syntax."""
