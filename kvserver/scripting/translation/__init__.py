"""Runs hot, simple scripts as Python: crossing into Lua and back costs more than they do.

Lua stays the authority. It has compiled a script before this sees it, so the syntax is valid. A
script that uses more than a small part of the language is left to it. And a run that meets
anything unusual, errors above all, gives up: Lua then runs the script from the start, and is given
the replies of the commands that have already run. So a translation may give up sooner than Lua
would fail, but never later.
"""
