"""The errors and warnings that bayescop raises on purpose."""


class InputError(ValueError):
    """The data or the arguments can't be used as they are. The message says what to change."""


class FitError(RuntimeError):
    """A model could not be fitted."""


class FitWarning(UserWarning):
    """A result exists, but should not be trusted as it stands."""
