"""The Bellman operator, and the ways to carry uncertainty through it."""
