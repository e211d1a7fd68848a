"""An agent for vector observations, which explores by a propagated σQ."""
