"""Pictures of environments: as observations, and as videos."""
