"""TD-MPC2: a latent world model and MPPI planning.

Hansen, Su and Wang, "TD-MPC2: Scalable, Robust World Models for Continuous Control", ICLR 2024.
"""
