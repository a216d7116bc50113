"""A student's side of the hand-in server. It needs only the base package."""
