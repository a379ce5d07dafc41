def counted(number: int, noun: str) -> str:
    """As in "1 run" and "2,000 runs"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
