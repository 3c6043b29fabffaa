"""The figures of the DPP attention paper, and those that go past it, as data."""
