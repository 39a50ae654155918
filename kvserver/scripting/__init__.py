"""Lua scripts and functions. Lua is imported, and an interpreter built, on first use."""
