"""Linear learners with eligibility traces, compiled by numba. They never import torch."""
