"""Users, their rights, and the log of refusals."""
