"""Learning algorithms. They have no I/O, clock or thread, and know nothing of where they run."""
