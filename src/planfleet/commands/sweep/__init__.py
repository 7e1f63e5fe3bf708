"""`planfleet sweep`: many runs side by side, over a grid of settings or in a search."""
