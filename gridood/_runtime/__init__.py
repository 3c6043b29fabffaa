"""Devices, processes, signals, CUDA graphs, progress, files and text."""
