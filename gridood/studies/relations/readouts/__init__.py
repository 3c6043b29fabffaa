"""Read-outs: how a reasoner's state becomes an answer."""

# Importing a file registers its parts, and the help lists them in this order.
from gridood.studies.relations.readouts import (  # noqa: F401, I001
    choice,
    regression,
    vote,
    phase_vote,
    module_vote,
    exact,
    coordinates,
)
