"""Settings, placement, the two runtimes, the supervisor and the run folder."""
