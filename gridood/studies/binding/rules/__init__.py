"""The learning rules: how a network settles, and how its weights change."""
