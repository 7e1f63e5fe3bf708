"""What the roles agree on: specs, messages, protocols and errors."""
