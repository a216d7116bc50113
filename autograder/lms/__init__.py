"""What an LMS gives and takes: downloads, rosters, times, grade sheets and feedback."""
