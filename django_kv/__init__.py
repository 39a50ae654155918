"""A cache, locks, rate limits and sessions for Django, on kvserver, Redis or Valkey."""
