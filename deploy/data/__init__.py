"""Data sets of episodes, in the format of Minari: writing them, and learning from them."""
