"""Puts collectors, replay and a learner together into a run, in one process or in many."""
