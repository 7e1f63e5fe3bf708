"""Steps environments with a policy: for training, for evaluation, and for users."""
