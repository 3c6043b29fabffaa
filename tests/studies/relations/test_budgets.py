import gridood


def test_the_paper_budget_is_the_published_one():
    spec = gridood.spec("analogy", budget="paper")
    assert (spec.hidden_size, spec.batch_size, spec.learning_rate) == (512, 256, 1e-3)
    assert (spec.steps, spec.gate_steps, spec.steps / spec.validate_every) == (127_600, 127_600, 50)
    sizes = (spec.train_problems, spec.validation_problems, spec.test_problems)
    assert sizes == (653_216, 163_304, 20_000)
    assert (spec.standardize, spec.decay_fraction) == (False, 0)
