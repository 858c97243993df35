"""The learner's side of the link to real robots."""
