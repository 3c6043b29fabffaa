"""A GridCode keeps a table of its fixed phases, which nothing can make give a wrong result."""

import copy
import pickle

import pytest
import torch
from torch.func import functional_call, stack_module_state, vmap

from gridood import GridCode, ops

POINTS = torch.tensor([[3, 7], [999, -500], [10**9, 10**9 + 7]])


def small(**options):
    return GridCode(bands=[2, 8], phases_per_axis=3, **options)


def shifted():
    code = small()
    code.phases += torch.rand_like(code.phases)
    return code


def without_table(code):
    points = POINTS.to(code.phases.device)
    return ops.grid_code(points, code.wavevectors, code.phases, dtype=code.output_dtype).flatten(1)


def loaded(code, **options):
    code.load_state_dict(shifted().state_dict(), **options)
    return code


def reset(code):
    code.to_empty(device="cpu").reset_parameters()
    return code


def test_fixed_phases_are_read_from_the_table():
    code = small(learn="frequencies")
    code.phase_table[..., 1:] = 0
    assert not code(POINTS).any()
    assert small(learn="phases").phase_table is None


def test_the_table_is_no_part_of_the_state():
    names = ["band_indices", "base_wavevectors", "phases"]
    assert list(small().state_dict()) == list(dict(small().named_buffers())) == names


@pytest.mark.parametrize(
    "make",
    [
        lambda: loaded(small()),
        lambda: loaded(small(device="meta"), assign=True),
        lambda: reset(small(device="meta")),
        lambda: shifted().to(torch.float64),
        lambda: copy.deepcopy(shifted()),
        lambda: pickle.loads(pickle.dumps(shifted())),
        lambda: torch.inference_mode()(shifted)().float(),
        lambda: loaded(torch.inference_mode()(small().float)()),
    ],
    ids=["load", "assign", "reset", "cast", "deepcopy", "pickle", "inference", "after inference"],
)
def test_the_table_follows_the_phases(make):
    code = make()
    assert torch.equal(code.phase_table, ops.grid_phase_table(code.phases))
    assert torch.equal(code(POINTS), without_table(code))


@pytest.mark.parametrize(
    "edit",
    [
        lambda code: code.phases.mul_(2),
        lambda code: code.phases.data[1, 4].add_(1),
        lambda code: code.phases.numpy().fill(1),
        lambda code: setattr(code, "phases", code.phases + 1),
        lambda code: setattr(code, "phases", code.phases[:, 1:].float()),
    ],
    ids=["in place", "data", "numpy", "replaced", "reshaped"],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_an_edit_of_the_phases_shows_at_once(edit, compiled):
    torch.compiler.reset()
    code = small()
    call = torch.compile(code, fullgraph=True, backend="eager") if compiled else code
    before = call(POINTS)
    edit(code)
    assert torch.equal(call(POINTS), without_table(code))
    assert not torch.equal(call(POINTS), before)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_code_follows_its_own_phases(strict):
    exported, other = torch.export.export(small(), (POINTS,), strict=strict).module(), shifted()
    exported.phases.copy_(other.phases)
    assert torch.equal(exported(POINTS), without_table(other))


def test_vmap_over_points_and_over_codes():
    codes = [small(), shifted()]
    assert torch.equal(vmap(codes[0])(POINTS), without_table(codes[0]))
    stacked = vmap(lambda state: functional_call(codes[0], state, POINTS))(
        stack_module_state(codes)
    )
    assert torch.equal(stacked, torch.stack([without_table(code) for code in codes]))


def test_the_table_stays_where_a_graph_would_read_it():
    code = small()
    table = code.phase_table
    assert loaded(code).float().phase_table is table


@pytest.mark.cuda
def test_a_replayed_graph_follows_the_phases(gpu):
    code, points, graph = small().to(gpu), POINTS.to(gpu), torch.cuda.CUDAGraph()
    assert code.phase_table.device == gpu
    code(points)
    with torch.cuda.graph(graph):
        rates = code(points)
    for change in (loaded, lambda code: code.phases.add_(1)):
        change(code)
        graph.replay()
        assert torch.equal(rates, without_table(code))
