"""The two papers' experiments. Importing them registers their parts, studies and presenters."""

import gridood.studies.relations.study  # isort: skip
import gridood.studies.relations.tasks  # isort: skip
import gridood.studies.relations.presenter  # isort: skip
import gridood.studies.binding.study  # isort: skip
import gridood.studies.binding.presenter  # noqa: F401
