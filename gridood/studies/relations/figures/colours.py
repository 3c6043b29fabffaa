"""The colour of each part in a plot. The methods of Figure 3 have the paper's colours."""

COLOURS = {
    "reasoner": {"linear": "#8d949c"},
    "code": {
        "one-hot": "#c9a227",
        "smoothed": "#0f7f6e",
        "one-hot-encoded": "#a3480f",
        "smoothed-encoded": "#6aa81f",
        "learned": "#c2185b",
        "place-learned": "#5c6bc0",
        "place": "#d1352b",
        "band": "#f08a1c",
        "sinusoid": "#2c9c45",
        "fourier": "#d65fb0",
        "raw": "#30343a",
    },
    "readout": {"vote": "#e0a010", "exact": "#0f8f5f"},
    "method": {
        "dpp": "#1f6fb4",
        "none": "#8e5cb8",
        "tcn": "#f08a1c",
        "dropout": "#2c9c45",
        "l1": "#d1352b",
        "band-attention": "#17a8b8",
        "one-step": "#8c564b",
        "one-step-bands": "#d65fb0",
        "fixed-band": "#55606b",
        "random-band": "#a8a416",
        "greedy": "#123f69",
        "greedy-cells": "#17a8b8",
    },
}
