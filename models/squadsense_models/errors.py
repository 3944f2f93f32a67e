"""The error that the formations model raises on purpose."""


class ModelError(Exception):
    """A model, recipe, shape or snapshot cannot be used. The message names the cause and the fix."""


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""
