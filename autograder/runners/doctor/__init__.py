"""`autograder doctor`: is this machine fit to grade, and if not, what is the fix?"""
