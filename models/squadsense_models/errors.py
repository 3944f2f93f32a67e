"""The error that the formations model raises on purpose."""


class ModelError(Exception):
    """A model, recipe, shape or snapshot cannot be used. The message names the cause and the fix."""


class UserError(Exception):
    """Raised for something that the user can put right, such as a file that cannot be used at all.

    The message names the cause and the fix. The commands show it without a traceback.

    >>> from squadsense import read_events
    >>> try:
    ...     list(read_events("no-such-file.csv"))
    ... except UserError as error:
    ...     print(error)
    Cannot read no-such-file.csv (No such file or directory); check the path.
    """
