"""Imports and uses the ops once for each private name of torch that is given, with that name gone.

A torch that renamed it would still work itself, so the name is back once gridood is imported.
"""

import multiprocessing
import pkgutil
import sys

import torch
from torch.autograd import forward_ad
from torch.testing import assert_close


def derivatives(function, x):
    leaf = x.clone().requires_grad_()
    (first,) = torch.autograd.grad(function(leaf), leaf, create_graph=True)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(x, x))).tangent
    with torch.inference_mode():
        value = function(x.clone())
    second = torch.autograd.grad(first.square().sum(), leaf)[0]
    per_sample = torch.vmap(torch.func.grad(function))(torch.stack([x, x / 2]))
    # The inner transform does not vary x, and must not hide it from the outer one.
    nested = torch.func.grad(lambda x: torch.func.grad(lambda y: y * function(x))(x[0]))(x)
    return value, first, second, tangent, per_sample, nested


def use_the_ops_without(name):
    home, _, attribute = name.rpartition(".")
    module = pkgutil.resolve_name(home)
    hidden = getattr(module, attribute)
    delattr(module, attribute)
    from gridood import ops
    from gridood.studies.relations.reasoners import transformer

    setattr(module, attribute, hidden)
    assert not ops.torch_internals.AVAILABLE
    assert ops.backend("grid_code").name.startswith("cpu-")

    x = torch.tensor([0.3, 0.6])
    kernel, code = torch.tensor([[3.0, 1], [1, 4]]), (torch.ones(1, 1, 2), torch.zeros(1, 2, 1))
    for call in (
        lambda source, x: source.gated_logdet(kernel, x),
        lambda source, x: source.grid_code(x, *code).sum(),
    ):
        found = derivatives(lambda x, call=call: call(ops, x), x)
        assert_close(found, derivatives(lambda x, call=call: call(ops.reference, x), x))
    with torch.autocast("cpu"):
        assert_close(ops.block_logdet(kernel.bfloat16()), kernel.logdet())
    assert ops.greedy_map(kernel, 1).item() == ops.reference.greedy_map(kernel, 1).item() == 1
    assert transformer._kernel_takes(x)
    torch.vmap(
        lambda row: row if not transformer._kernel_takes(row) else sys.exit("served in vmap")
    )(kernel)
    print(name)


if __name__ == "__main__":
    torch.set_num_threads(1)  # A pool of threads would not survive the forks.
    derivatives(lambda x: x.sin().sum(), torch.ones(2))  # Does torch's slow imports once for all.
    for name in sys.argv[1:]:
        child = multiprocessing.get_context("fork").Process(target=use_the_ops_without, args=[name])
        child.start()
        child.join()
