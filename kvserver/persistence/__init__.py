"""Keeps the data set on disk, in the files that Redis keeps."""
