"""Pictures of a model's graph and its clusters."""
