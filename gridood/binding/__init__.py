"""Relational binding by coarse-coded conjunctions (O'Reilly and Busby, NIPS 2001)."""

from gridood.binding.model import BindingModel
from gridood.binding.run import run
from gridood.binding.spec import BindingSpec
from gridood.binding.task import World

__all__ = ["BindingModel", "BindingSpec", "World", "run"]
