"""A student's own check, in a notebook or in a terminal. It runs on any system."""
