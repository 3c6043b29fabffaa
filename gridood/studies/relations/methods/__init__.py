"""Methods: which bands the reasoner is trained on, and what is done to their cells."""

# Importing a file registers its parts, and the help lists them in this order.
from gridood.studies.relations.methods import selection, baselines, gates  # noqa: F401, I001
