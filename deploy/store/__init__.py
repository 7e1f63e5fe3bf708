"""What a run leaves on disk. Only the driver writes it."""
