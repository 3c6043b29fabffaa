"""Devices, processes, signals, CUDA graphs, progress and profiling."""
