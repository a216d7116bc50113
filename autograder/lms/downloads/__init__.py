"""From folders, archives and an LMS's file names to each student's attempts."""
