#!lua flags=allow-oom
-- Put first, this lets a script write when the server's memory is full.
