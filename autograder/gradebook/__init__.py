"""The adapter to nbgrader, whose gradebook and folders are copies of the course's record."""
