"""The parts of a run on relations: one file for each kind, with its base class first."""
