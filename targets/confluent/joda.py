"""Writing a time as Joda-Time's patterns do, with English words."""

from datetime import datetime, timedelta

from tailrace.formats.transforms.date_patterns import WORDS, Token, tokens_of

_LETTERS = "GCYxweEyDMdaKhHkmsSzZ"
_MINUTE = timedelta(minutes=1)


def joda_tokens(pattern: str) -> tuple[Token, ...]:
    """Raises `ValueError`."""
    tokens = tokens_of(pattern, _LETTERS)
    if any(token.letter == "z" for token in tokens):
        raise ValueError("z, a zone's name in words, is not supported: write Z or ZZZ")
    return tokens


def is_word(token: Token) -> bool:
    return token.letter in WORDS and (token.letter != "M" or token.width > 2)


def print_time(time: datetime, pattern: str) -> str:
    return "".join(_text(token, time) for token in joda_tokens(pattern))


def _text(token: Token, time: datetime) -> str:
    letter, width = token.letter, token.width
    if not letter:
        return token.text
    if letter == "Z":
        return _zone(time, width)
    if letter == "S":
        return f"{time.microsecond // 1000:03}".ljust(width, "0")[:width]
    if is_word(token):
        index = {"G": 1, "M": time.month - 1, "E": time.isoweekday() % 7, "a": time.hour // 12}
        return WORDS[letter][index[letter]][: None if width > 3 else 3]
    number = _number(letter, time)
    return str(number % 100 if letter in "Yyx" and width == 2 else number).zfill(width)


def _number(letter: str, time: datetime) -> int:
    if letter in "xwe":
        return time.isocalendar()["xwe".index(letter)]
    if letter == "D":
        return time.timetuple().tm_yday
    return {
        "C": time.year // 100,
        "Y": time.year,
        "y": time.year,
        "M": time.month,
        "d": time.day,
        "H": time.hour,
        "k": time.hour or 24,
        "K": time.hour % 12,
        "h": time.hour % 12 or 12,
        "m": time.minute,
        "s": time.second,
    }[letter]


def _zone(time: datetime, width: int) -> str:
    offset = time.utcoffset() or timedelta()
    if width > 2 and (name := getattr(time.tzinfo, "key", None if offset else "UTC")):
        return name
    hours, minutes = divmod(abs(offset) // _MINUTE, 60)
    return f"{'-' if offset < timedelta() else '+'}{hours:02}{':' * (width > 1)}{minutes:02}"
