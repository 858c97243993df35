"""The colours of every chart."""

# After Okabe and Ito, so that colour-blind readers can tell them apart.
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#555555")
OBSERVATION, ACTION, REWARD = SERIES[:3]
INK, GRID = "#30363d", "#e3e6ea"
