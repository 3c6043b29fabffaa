"""Picks that represent a data set, by facility location."""

from gridood.coresets.api import coreset

__all__ = ["coreset"]
