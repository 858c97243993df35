"""`distrl sweep`: a grid of settings times seeds."""
