"""Linear solves, implicit differentiation, and arithmetic that is safe at zero."""
