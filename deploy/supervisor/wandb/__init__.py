"""Shows a run in Weights & Biases, from a process of its own that reads the event files."""
