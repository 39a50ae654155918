"""The pages of the key browser."""
