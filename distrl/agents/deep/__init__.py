"""Learners with neural networks, in torch."""
