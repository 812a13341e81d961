"""Sentences that are sure to differ, for tests of what is held out."""

WORDS = ("the", "a", "is", "in", "and", "die", "der", "und", "ist", "ein")


def spell(number):
    """A sentence that the golden tokenizer gives ids of its own."""
    return " ".join(WORDS[int(digit)] for digit in str(number))
