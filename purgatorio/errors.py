"""Errors whose text is meant for the person who caused them."""


class PurgatorioError(Exception):
    """Something a user can understand and mend. Its text names the cause."""


class Refused(PurgatorioError):
    """An event is not admitted. The text starts with a NIP-01 prefix such as `invalid:`."""


class Premature(Refused):
    """A refusal that the arrival of another event could lift."""
