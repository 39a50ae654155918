"""Both ends of Redis's replication protocol."""
