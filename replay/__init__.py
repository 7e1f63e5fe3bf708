"""Stores episodes, samples windows, and paces the actors against the learner."""
