"""The `torchup` command."""
