"""The learning rules: how a network settles, and how its weights change."""

# Importing a file registers its parts, and the help lists them in this order.
from gridood.studies.binding.rules import leabra, logistic  # noqa: F401
