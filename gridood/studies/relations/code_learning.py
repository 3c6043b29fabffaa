"""The stage in which a code is learned before the task, and how it is saved and resumed."""

from collections.abc import Mapping

from torch import Tensor

from gridood._runtime import ranks
from gridood._runtime.progress import Progress
from gridood.codes import Code
from gridood.runs.checkpoints import SAVED, Checkpoint, fitting_checkpoint, grouped
from gridood.runs.study import Autosave
from gridood.studies.relations.codes import CODE_IN_STATE, CODE_STAGE, CodeLearner


def learn_code(
    code: Code,
    learner: CodeLearner,
    *,
    resumed: Checkpoint | None,
    autosave: Autosave,
    progress: Progress,
) -> None:
    """Do what is left of the stage, which is nothing if `resumed` is of a later one."""

    def snapshot() -> Checkpoint:
        weights = code.state_dict(prefix=CODE_IN_STATE)
        tensors = grouped(weights=weights, learner=learner.state())
        return Checkpoint(learner.step, tensors, {"stage": CODE_STAGE})

    if resumed:
        with fitting_checkpoint():
            load_code(code, resumed.group("weights"))
            if resumed.stage != CODE_STAGE:
                return
            learner.restore(resumed.step, resumed.group("learner"))
        progress(CODE_STAGE, learner.step, learner.steps, "resumed")
    with autosave(snapshot, lambda step: progress(CODE_STAGE, step, learner.steps, SAVED)) as save:
        learner.learn(progress, save)
    # Each rank learns on its own, and those on unlike machines would round their way apart.
    state = ranks.on_rank_zero(lambda: {name: t.cpu() for name, t in code.state_dict().items()})
    code.load_state_dict(state)


def load_code(code: Code, model_state: Mapping[str, Tensor]) -> None:
    """Give the code of all bands the weights that it has in a model."""
    own = {name: t for name, t in model_state.items() if name.startswith(CODE_IN_STATE)}
    code.load_state_dict({name.removeprefix(CODE_IN_STATE): t for name, t in own.items()})
