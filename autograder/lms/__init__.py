"""Final scores as files: CSV, Canvas, Moodle and Gradescope."""
