"""Modules that never see a config: attention over cells, reasoners and read-outs."""
