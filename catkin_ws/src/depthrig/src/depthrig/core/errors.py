"""The one exception type that users are meant to see."""


class DepthrigError(Exception):
    """Bad input or a refusal. The message is one line that names the cause and, if known, the remedy."""
