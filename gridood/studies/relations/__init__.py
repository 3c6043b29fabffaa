"""Relations among points, learned on grid codes with DPP attention (Mondal et al., eLife 89911)."""
