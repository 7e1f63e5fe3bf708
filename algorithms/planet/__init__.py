"""PlaNet: a recurrent state-space model and CEM planning.

Hafner et al., "Learning Latent Dynamics for Planning from Pixels", ICML 2019.
"""
