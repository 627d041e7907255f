"""Splits text into the words of the index. Nothing but letters and digits gets through, so no query has syntax."""

import re
import unicodedata

# Thai, kana and ideographs are written without spaces, so each character counts as a word.
_UNSPACED = "\u0e01-\u0e2e\u3041-\u3096\u30a1-\u30fa\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


def words_of(text: str) -> list[str]:
    """Each once, without letter case or accents."""
    folded = unicodedata.normalize("NFKD", text).casefold()
    bare = "".join(char for char in folded if not unicodedata.category(char).startswith("M"))
    return list(dict.fromkeys(_WORD.findall(bare)))


def term(user_number: int, word: str) -> str:
    """No two users share a term, so a search never reads, or is ranked by, what another user has saved."""
    return f"{user_number:08d}{word}"
