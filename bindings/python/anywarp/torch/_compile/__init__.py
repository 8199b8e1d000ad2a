"""The `torch.compile` backend. docs/architecture.md says how its parts fit together."""
