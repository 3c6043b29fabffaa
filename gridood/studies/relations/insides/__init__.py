"""What a trained model does with each problem, and why: as data, and as sections of a page."""
