"""Is the new policy better, how sure are we, and what data is missing?"""
