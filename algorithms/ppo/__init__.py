"""PPO: on-policy, with a clipped objective and generalised advantage estimation.

Schulman et al., "Proximal Policy Optimization Algorithms", 2017.
"""
