"""Where a run's parts live: in this process, or in Ray actors."""
