"""Where experience waits for the learner, and the pace at which it is used."""
