"""The fork server, its contained workers, and the wire between them and the grader.

`launcher`, `worker`, `watch` and `reports` run in the grader. `server`, `cells` and `containment`,
with the modules that those import, run on the other side. docs/security.md states what all this is
meant to stop.
"""
