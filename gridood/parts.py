"""The base classes for your own tasks, codes, methods, reasoners, read-outs and learning rules.

Subclass one, and give it a name with `gridood.register`. docs/extending.md has examples.
"""

from pydantic import Field

from gridood.codes import Code
from gridood.errors import DataError, SpecError
from gridood.nn.attention import Attention
from gridood.nn.embedding import Embedding
from gridood.nn.network import Network
from gridood.nn.readout import AnswerReadout, Readout
from gridood.nn.reasoner import Reasoner
from gridood.runs.registry import register
from gridood.runs.settings import TAKES_MEMORY
from gridood.studies.binding.rules.base import Rule, RulePart
from gridood.studies.relations.bands import BandChoice
from gridood.studies.relations.codes import CodeLearner, CodePart
from gridood.studies.relations.methods.base import Method
from gridood.studies.relations.readouts.base import ReadoutPart
from gridood.studies.relations.reasoners.base import ReasonerPart
from gridood.studies.relations.tasks import TaskPart
from gridood.tasks.problems import Problems, Split, StoredProblems
from gridood.tasks.task import Task

__all__ = [
    "TAKES_MEMORY",
    "AnswerReadout",
    "Attention",
    "BandChoice",
    "Code",
    "CodeLearner",
    "CodePart",
    "DataError",
    "Embedding",
    "Field",
    "Method",
    "Network",
    "Problems",
    "Readout",
    "ReadoutPart",
    "Reasoner",
    "ReasonerPart",
    "Rule",
    "RulePart",
    "SpecError",
    "Split",
    "StoredProblems",
    "Task",
    "TaskPart",
    "register",
]
