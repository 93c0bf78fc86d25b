"""The encodings of what users saved: a table's text, and the names in an archive."""

import re

UNICODE_OR_WESTERN = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
# In which Windows' own archiver writes names, beyond Western Europe and the Americas.
ARCHIVE_ENCODINGS = ["utf-8", "gb18030", "cp932", "cp949", "big5", "cp866", "cp1251"]
# Below these, the detector guessed wrong about as often as right.
LEAST_CONFIDENCE, FEWEST_BYTES = 0.025, 6


def _foreign_words(content: bytes) -> bytes:
    return b" ".join(sorted({word for word in re.findall(rb"[@-~\x80-\xff]+", content) if not word.isascii()}))


def _is_western(content: bytes) -> bool:
    """In those languages accented letters stand among plain ones. Other scripts have few plain ones, or none."""
    words = _foreign_words(content)
    plain, accented = len(re.findall(rb"[A-Za-z]", words)), len(re.findall(rb"[\x80-\xff]", words))
    return plain > accented or all(len(word) == 1 for word in words.split())


def table_text(content: bytes) -> str | None:
    """None for a legacy encoding other than Western Windows', since a few class names cannot tell those apart."""
    import chardet

    encoding = chardet.detect(content, include_encodings=UNICODE_OR_WESTERN, max_bytes=len(content) + 1)["encoding"]
    if not encoding or (not encoding.lower().startswith("utf") and not _is_western(content)):
        return None
    return content.decode(encoding)


def names_encoding(names: bytes) -> str | None:
    """Of the names in an archive that does not state one. None if they are too few to tell."""
    import chardet

    words = _foreign_words(names)
    guess = chardet.detect(words, include_encodings=ARCHIVE_ENCODINGS, no_match_encoding="cp866")
    if guess["encoding"] == "utf-8" or (guess["confidence"] > LEAST_CONFIDENCE and len(words) >= FEWEST_BYTES):
        return guess["encoding"]
    return "cp850" if _is_western(names) else None
