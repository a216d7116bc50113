"""How much is read. Each limit lies well above real use: see docs/submissions.md."""

MB = 1024 * 1024

FILE_BYTES = 200 * MB
TABLE_BYTES = 20 * MB
TABLE_CELLS = 10_000_000
UPLOAD_BYTES = 20 * MB
UPLOAD_FILES = 20
"""One handing-in on the server."""
NOTE_BYTES = 1 * MB
"""A settings file or a timestamp."""

JSON_CONTAINERS = 5_000_000
CELLS = 5_000
SOURCE_LINES = 500_000
COMPARED_CHARACTERS = 100_000
"""A longer cell is run like any other, but is compared with others only as text."""

DOWNLOAD_BYTES = 20_480 * MB
DOWNLOAD_ENTRIES = 50_000
STUDENT_ARCHIVE_BYTES = 500 * MB
STUDENT_ARCHIVE_ENTRIES = 5_000
COMPRESSION_RATIO = 100
"""Applies to a download that unpacks to more than `STUDENT_ARCHIVE_BYTES`."""
ARCHIVE_DEPTH = 3
FOLDER_DEPTH = 20
FOLDER_ENTRIES = 200_000
