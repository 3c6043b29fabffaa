"""The two papers' experiments. Importing them registers their parts."""

import gridood.studies.relations.study  # isort: skip
import gridood.studies.relations.raven  # isort: skip
import gridood.studies.binding.study  # noqa: F401
