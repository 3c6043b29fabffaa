"""The learning rules, by the names that `--rule` takes."""

from gridood.binding.rules.almeida_pineda import AlmeidaPineda, SymmetricAlmeidaPineda
from gridood.binding.rules.backprop import Backprop
from gridood.binding.rules.chl import ContrastiveHebbian
from gridood.binding.rules.leabra import Leabra
from gridood.binding.rules.rule import Rule

__all__ = ["RULES", "Rule"]

RULES: dict[str, type[Rule]] = {
    "leabra": Leabra,
    "chl": ContrastiveHebbian,
    "almeida-pineda": AlmeidaPineda,
    "almeida-pineda-symmetric": SymmetricAlmeidaPineda,
    "backprop": Backprop,
}
