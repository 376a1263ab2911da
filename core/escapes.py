"""Text for a terminal or a reader of lines, which must obey nothing in it."""

import orjson

_CONTROLS = {
    code: f"\\u{code:04x}"
    for code in (*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029)
    if chr(code) not in "\n\t"
}


def without_controls(text: str) -> str:
    """They are written as JSON's escapes. Line feeds and tabs stay."""
    return text if text.isprintable() else text.translate(_CONTROLS)


def json_line(document: object) -> str:
    return without_controls(orjson.dumps(document).decode())
