"""The errors that the models and the reader raise on purpose."""


class ModelError(Exception):
    """Raised when a model, recipe, shape or snapshot cannot be used. The message names the cause and the fix.

    >>> from squadsense_models.formations import Ensemble
    >>> try:
    ...     Ensemble.load("no-such-folder")
    ... except ModelError as error:
    ...     print("no-such-folder" in str(error))
    True
    """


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


class StateError(ValueError):
    """Stored styles cannot be used: they are damaged, too new, or were learned with other settings.

    >>> from squadsense_models.styles import Player
    >>> Player.from_bytes(b"{}")
    Traceback (most recent call last):
    squadsense_models.errors.StateError: this is not a styles player
    """
