"""What people see of a run: curves, progress, plots and recordings."""
