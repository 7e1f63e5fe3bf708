"""Two ways to run the same roles: on Ray, or in one process."""
