"""A Redis-compatible server. Importing this package loads nothing else."""

__version__ = "0.1.0"

REDIS_VERSION = "7.4.0"
