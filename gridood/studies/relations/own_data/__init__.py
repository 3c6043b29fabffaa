"""Runs that train on a file of the user's own problems, or are tested on some."""
