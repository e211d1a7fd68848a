"""What supplies a policy's values Q and the weights w of the estimate J + Σ wδ."""
