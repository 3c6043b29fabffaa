"""Reasoners: the networks that read a problem's context and one of its choices."""

# Importing a file registers its parts, and the help lists them in this order.
from gridood.studies.relations.reasoners import lstm, transformer, feedforward  # noqa: F401, I001
