"""Errors that reach a user as a message. Any other exception is a programmer's mistake."""


class FabsleuthError(Exception):
    """Says what is wrong, where, and what to do."""


class UsageError(FabsleuthError):
    """A call, argument or setting that is not allowed."""


class InputError(FabsleuthError):
    """A file that cannot be read as it is."""


class CannotAnswer(FabsleuthError):
    """The data cannot answer: a name does not exist, or what is needed is not loaded."""


class UnknownName(CannotAnswer):
    """A lot, test, job or other name that does not exist, which no other tool would find either."""


class Unavailable(FabsleuthError):
    """A model, connector or other service is not working."""
