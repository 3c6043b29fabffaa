"""Many runs: the grid of their settings, the store of their results, and where they are done."""
