"""Keeping the passwords in URLs out of all that is shown or stored."""

import re

# Up to the last @, since people type passwords with one of their own, or with a slash.
_AFTER_USER = re.compile(r"(://[^\s/:]*:)\S*@")
_IN_QUERY = re.compile(r"(?i)([?&][\w.-]*(?:password|pwd|secret|token|sig|signature|key)=)[^&\s]+")


def hidden_in_url(url: str) -> str:
    """Where the text is known to be one URL, its password may even hold a space."""
    return hidden(re.sub(r"(?s)(://[^/:]*:).*@", r"\1***@", url))


def hidden(text: str) -> str:
    return _IN_QUERY.sub(r"\1***", _AFTER_USER.sub(r"\1***@", text))
