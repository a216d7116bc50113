"""The classes that courses' nbgrader_config.py files name. They must stay importable from here."""
