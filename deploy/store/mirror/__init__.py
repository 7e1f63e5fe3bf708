"""A copy of a run folder on other storage, from which the run can go on."""
