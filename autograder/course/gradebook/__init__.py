"""nbgrader's gradebook, which shows the attempt that counts and holds the manual grades."""
