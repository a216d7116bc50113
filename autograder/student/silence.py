"""Imported first by the fork server of `autograder check`, to hide the framework's log lines."""

import os

os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
