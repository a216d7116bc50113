"""The hand-in server. See docs/server.md."""
