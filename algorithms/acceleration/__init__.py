"""All that makes the algorithms fast: capturing a step, replaying it, and reduced precision."""
