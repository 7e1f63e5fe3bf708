"""SAC: off-policy, with twin critics and a learned temperature.

Haarnoja et al., "Soft Actor-Critic Algorithms and Applications", 2018.
"""
