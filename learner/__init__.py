"""Prefetches batches, updates, and publishes weights."""
