"""solutions/ -> exercises/, and the student bundle."""
