"""Acting in environments with NumPy alone: what simulator workers and robots run."""
