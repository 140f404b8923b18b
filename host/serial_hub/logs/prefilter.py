"""Tell quickly whether a block of a log has any of many texts."""

import functools
import importlib.util
from collections.abc import Callable, Iterable

import stringzilla

# Fewer are sought quicker one by one.
_MANY_TEXTS = 5
# The automaton sifts by the first four bytes of each text, or by fewer if any text is shorter.
_SIFTED_BYTES = 4


def has_any(raw: bytes, texts: Iterable[bytes]) -> bool:
    return finder(tuple(texts))(raw)


@functools.lru_cache(maxsize=16)
def finder(texts: tuple[bytes, ...]) -> Callable[[bytes], bool]:
    if len(texts) >= _MANY_TEXTS and importlib.util.find_spec("ahocorasick_rs"):
        # It has no wheels for 32-bit systems or for Windows on ARM.
        library = importlib.import_module("ahocorasick_rs")
        short = [text for text in texts if len(text) < _SIFTED_BYTES]
        long = [text for text in texts if len(text) >= _SIFTED_BYTES]
        automaton = library.BytesAhoCorasick(long, library.MatchKind.LeftmostFirst)
        find, contains = automaton.find_matches_as_indexes, stringzilla.contains
        return lambda raw: bool(find(raw)) or any(contains(raw, text) for text in short)
    return functools.partial(_has_any_in_turn, texts)


def _has_any_in_turn(texts: Iterable[bytes], raw: bytes) -> bool:
    # A byte is sought several times faster than a text, and one that is absent rules out many.
    has_byte = functools.cache(raw.__contains__)
    return any(all(map(has_byte, text)) and stringzilla.contains(raw, text) for text in texts)
