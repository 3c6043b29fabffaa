"""The errors that a user can put right. The command line shows each as one line."""


class SpecError(ValueError):
    """A setting that no run can have."""

    def __init__(self, field: str, expected: str, got: object) -> None:
        super().__init__(field, expected, got)
        self.field = field
        self.message = f"expected {expected}, got {got!r}"

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class MissingPartError(SpecError):
    """A task, method or other part under whose name nothing is registered."""


class DataError(ValueError):
    """A file of problems or other data that cannot be used."""


class RunError(ValueError):
    """A run folder that is damaged, too new, or not free to be written."""


class UnusedSettingWarning(UserWarning):
    """A setting was given that has no effect on the run."""


class DataWarning(UserWarning):
    """Something about a file or a plugin of the user's that does not stop the run."""


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or repr(error)
