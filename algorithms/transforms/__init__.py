"""Changes to replay's batches, made on the learner's device before any algorithm sees them."""
