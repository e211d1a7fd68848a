"""Fitted Q-networks and their influence. `torchup.neural` is the public face of this package."""
