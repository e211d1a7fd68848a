"""Policies on real-valued states, in whatever form they are stated, behind one interface."""
