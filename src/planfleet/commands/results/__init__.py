"""What many runs have come to: their metrics as rows, as a table and as a figure."""
