"""The error that a user can put right."""


class InputError(Exception):
    """Bad input or an unfit host. The message names the cause and the fix, and is shown as is."""
