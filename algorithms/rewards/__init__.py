"""Reward streams: rewards that are learned, and computed anew for each batch.

`labeller` gives a batch its rewards and trains their networks. `curiosity`, `rnd` and `gail` each
hold one stream, for all algorithms.
"""
