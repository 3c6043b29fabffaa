"""Where the names of each released module live. All paths are within gridood."""


def _moved(old: str, new: str, names: str) -> dict[str, tuple[str, ...]]:
    return {f"{old}.{name}".lstrip("."): (f"{new}.{name}",) for name in names.split()}


# The first home that has a name gives it.
HOMES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("binding", "commands", "experiments", "figures", "models", "training"), ()),
    **_moved("", "_runtime", "graphs interrupts profiling ranks"),
    **_moved("", "runs", "checkpoints results"),
    **_moved("", "codes", "lattices"),
    **_moved("models", "nn", "attention baselines embedding exact fused gates model network"),
    **_moved("models", "nn", "readouts reasoners transformer voting"),
    **_moved("models", "codes", "one_hot warps"),
    "models.learned_codes": ("codes.learned",),
    "models.other_codes": ("codes.waves", "codes.place"),
    "models.outside": ("nn.feedforward", "nn.coordinates", "codes.raw"),
    **_moved("training", "_runtime", "devices progress"),
    **_moved("training", "studies.relations", "bands batches evaluation loop replicas stages"),
    **_moved("training", "studies.relations", "state step warp_choice"),
    "training.data": ("_compat.training", "studies.relations.data"),
    "training.limits": ("_compat.checks",),
    "training.parts": ("_compat.tables", "_compat.checks"),
    "training.run": ("_compat.training",),
    "training.space": ("_compat.checks",),
    "training.spec": ("_compat.specs",),
    "training.storage": ("_compat.storage",),
    **_moved("binding", "studies.binding", "evaluation loop network reference scenes task trials"),
    **_moved("binding", "studies.binding", "units"),
    **_moved("binding.rules", "studies.binding.rules", "almeida_pineda backprop chl leabra"),
    **_moved("binding.rules", "studies.binding.rules", "logistic neuron rule"),
    "binding.model": ("studies.binding.model", "_compat.checks"),
    "binding.rules": ("_compat.tables",),
    "binding.run": ("_compat.training",),
    "binding.spec": ("_compat.specs",),
    **_moved("figures", "report", "binding_plots binding_units comparison curves far_tests page"),
    **_moved("figures", "report", "run_plot style survey_plots table"),
    "experiments.budgets": ("_compat.budgets",),
    "experiments.binding_budgets": ("_compat.budgets",),
}

# By released module: the names that are spelt otherwise in their homes.
RENAMED = {
    "ranks": {
        "count": "world_size",
        "index": "rank",
        "largest": "all_reduce_max",
        "on_first": "on_rank_zero",
        "summed": "all_reduce",
    },
    "binding.run": {"run": "run_binding"},
    "binding.model": {"check_spec": "check_binding_spec"},
}
