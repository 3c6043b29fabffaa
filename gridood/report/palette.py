"""The colours of every plot. matplotlib is slow to load, and is not imported here."""

# Okabe and Ito's colours and three of Tol's, which people with colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK, RED = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"
SKY, BLACK, WINE, OLIVE, INDIGO = "#56b4e9", "#000000", "#882255", "#999933", "#332288"
PALETTE = (BLUE, ORANGE, GREEN, PINK, RED, SKY, BLACK, WINE, OLIVE, INDIGO)
MUTED = "#b4b9c0"
SLATE = "#555b63"
SHADE = "#eef0f3"  # behind what lies in the training range
NO_DATA = "#e3e5e8"
