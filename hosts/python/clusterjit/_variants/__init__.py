"""Changed copies of a model, which `check` compares."""
