"""Regular expressions, run by RE2, which shares Go's syntax and takes linear time."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import re2

from muster_common.templates.errors import FunctionError, LimitExceeded
from muster_common.templates.go.functions import Functions
from muster_common.templates.go.values import from_bytes, to_bytes
from muster_common.templates.limits import tick
from muster_common.templates.sprig.defaults import forgiving
from muster_common.templates.sprig.strings import bounded_join

# A search cannot be interrupted, so its worst case is bounded: RE2 instructions times bytes of text.
MAX_SEARCH_STEPS = 250_000_000

_REFERENCE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")
_ESCAPES = {ord(character): "\\" + character for character in r"\.+*?()|[]{}^$"}


@lru_cache(maxsize=64)
def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False  # The pattern may be secret.
    try:
        return re2.compile(to_bytes(pattern), options)
    except re2.error as error:
        cause = from_bytes(error.args[0]).partition(":")[0]
        raise FunctionError(f"error parsing regexp: {cause}") from None


def _compile_for(pattern: str, data: bytes) -> Any:
    compiled = _compile(pattern)
    if compiled.programsize * len(data) > MAX_SEARCH_STEPS:
        raise LimitExceeded("the regular expression is too large for a text of this length; shorten either")
    return compiled


def _matches(pattern: str, data: bytes) -> Iterator[Any]:
    """Successive matches. Unlike Python, Go skips an empty one that touches the one before."""
    compiled, position, previous_end = _compile_for(pattern, data), 0, -1
    while position <= len(data) and (match := compiled.search(data, position)):
        tick()
        start, position = match.span()
        if position != previous_end:
            yield match
        previous_end = position
        if start == position:
            position += len(to_bytes(from_bytes(data[position : position + 4])[:1])) or 1


def matches(pattern: str, text: str) -> bool:
    return next(_matches(pattern, to_bytes(text)), None) is not None


def find(pattern: str, text: str) -> str:
    return "".join(find_all(pattern, text, 1))


def find_all(pattern: str, text: str, limit: int) -> list[str]:
    _compile(pattern)  # A bad pattern is an error even when no match is asked for.
    found = islice(_matches(pattern, to_bytes(text)), None if limit < 0 else limit)
    return [from_bytes(match[0]) for match in found]


def replace_all(pattern: str, text: str, replacement: str) -> str:
    return bounded_join("", _replaced(pattern, to_bytes(text), replacement))


def replace_all_literal(pattern: str, text: str, replacement: str) -> str:
    return replace_all(pattern, text, replacement.replace("$", "$$"))


def _replaced(pattern: str, data: bytes, replacement: str) -> Iterator[str]:
    compiled = _compile(pattern)
    groups = {from_bytes(name): number for name, number in compiled.groupindex.items()}
    groups |= {str(number): number for number in range(compiled.groups + 1)}
    opening, *parts = _REFERENCE.split(replacement)
    position = 0
    for match in _matches(pattern, data):
        yield from_bytes(data[position : match.start()]) + opening
        for bare, braced, following in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            name = bare or braced
            if name in groups:
                yield from_bytes(match[groups[name]] or b"")
            yield following if name else "$" + following
        position = match.end()
    yield from_bytes(data[position:])


def split(pattern: str, text: str, limit: int) -> list[str]:
    _compile(pattern)
    if limit == 0 or not text:
        return [""] if limit and pattern else []
    data = to_bytes(text)
    # An empty match at either end separates nothing.
    separators = (match for match in _matches(pattern, data) if match.end() > 0 and match.start() < len(data))
    parts, position = [], 0
    for match in islice(separators, None if limit < 0 else limit - 1):
        parts.append(from_bytes(data[position : match.start()]))
        position = match.end()
    return [*parts, from_bytes(data[position:])]


def quote_meta(text: str) -> str:
    return text.translate(_ESCAPES)


FUNCTIONS: Functions = {
    "regexMatch": forgiving(matches, lambda *_: False),
    "mustRegexMatch": matches,
    "regexFind": find,
    "mustRegexFind": find,
    "regexFindAll": find_all,
    "mustRegexFindAll": find_all,
    "regexReplaceAll": replace_all,
    "mustRegexReplaceAll": replace_all,
    "regexReplaceAllLiteral": replace_all_literal,
    "mustRegexReplaceAllLiteral": replace_all_literal,
    "regexSplit": split,
    "mustRegexSplit": split,
    "regexQuoteMeta": quote_meta,
}
