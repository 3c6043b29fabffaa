import pytest
import torch

from gridood.tasks.rng import indices_of_steps, random_words, scramble, stream_key

CPU = torch.device("cpu")


def test_scramble_gives_splitmix64s_published_outputs():
    states = [(1234567 + n * 0x9E3779B97F4A7C15) % 2**64 for n in (1, 2, 3)]
    signed = torch.tensor([state - 2**64 * (state >= 2**63) for state in states])
    outputs = [word % 2**64 for word in scramble(signed).tolist()]
    assert outputs == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_words_are_uniform_and_unrelated():
    streams = [random_words(stream_key(seed, "a"), torch.arange(20_000), 3) for seed in (0, 1)]
    words = torch.cat([*streams, streams[0].roll(1, 0)], dim=1)
    assert torch.cat(streams).unique().numel() == 120_000
    for values in (words.double() / 2**63, (words % 100 + 0.5) / 100):
        assert (values.mean(0) - 0.5).abs().max() < 0.01
        assert (torch.corrcoef(values.T) - torch.eye(9)).abs().max() < 0.03


@pytest.mark.parametrize(("problems", "steps"), [(1, 1), (96, 6), (100, 7)])
def test_each_epoch_visits_every_problem(problems, steps):
    for epoch in range(3):
        batches = list(
            indices_of_steps(0, range(epoch * steps, (epoch + 1) * steps), 16, problems, CPU)
        )
        assert torch.cat(batches).unique().tolist() == list(range(problems))


def test_the_order_changes_with_the_epoch_and_the_seed():
    first, next_epoch, other_seed = (
        indices_of_steps(seed, range(step, step + 1), 100, 1000, CPU)[0]
        for seed, step in ((0, 0), (0, 10), (1, 0))
    )
    assert set(first.tolist()) not in (set(next_epoch.tolist()), set(other_seed.tolist()))
