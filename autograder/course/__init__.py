"""The course directory: settings, attempts, decisions and the final score."""
