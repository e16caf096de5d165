"""Text from outside, such as a file's name, made safe to show."""


def printable(text: str) -> str:
    """Spell out, as Python would, each character that could break a line or steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
