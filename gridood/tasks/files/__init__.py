"""Files of problems: .npz archives, and tables with one problem to a row."""

from gridood.errors import DataError
from gridood.tasks.files.formats import read_file, write_file
from gridood.tasks.files.samples import sample
from gridood.tasks.files.stored import digest
from gridood.tasks.problems import StoredProblems

__all__ = ["DataError", "StoredProblems", "digest", "read_file", "sample", "write_file"]
