"""The released table of colours: those of every part, by its name alone."""

from gridood.studies.binding.spec import BindingSpec
from gridood.studies.relations.spec import RelationsSpec

COLOURS = {
    name: colour
    for spec_type in (RelationsSpec, BindingSpec)
    for colours in spec_type.study.colours.values()
    for name, colour in colours.items()
}
