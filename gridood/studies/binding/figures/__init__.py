"""The figures of the binding paper, as data."""
