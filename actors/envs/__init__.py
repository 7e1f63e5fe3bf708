"""From the name of a task to a batch of environments."""
