"""`{name}` in the command of a sweep. Names ignore letter case; the keys of every mapping here are case-folded."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from orchestrator.core.errors import UsageError, closest
from orchestrator.core.text import printable, quote
lazy from orchestrator.core.bash import refer

# Whole awk programs that look like placeholders.
AWK_WORDS = frozenset({"print", "printf", "next", "nextfile", "exit", "getline", "break", "continue"})
_BRACES = re.compile(r"(?<!\$)(?:\{\{(?P<doubled>[^{}\n]{1,200})\}\}|(?<!\$\{)\{(?P<single>[^{}\n]{1,200})\})")
_LIKE_A_NAME = re.compile(r" *[^\W\d][\w .-]*")


def mentioned(texts: Iterable[str]) -> set[str]:
    return {name.casefold() for name in _in_braces(texts)}


def check(texts: Sequence[str], names: Sequence[str]) -> None:
    """Raises UsageError for what looks like a misspelt placeholder."""
    defined = tuple(name.casefold() for name in names)
    columns = [name for name in defined if name != "index"]
    unused = bool(columns) and mentioned(texts).isdisjoint(columns)
    for name in dict.fromkeys(_in_braces(texts)):
        if name.casefold() in defined:
            continue
        if meant := _meant(name.casefold(), defined):
            raise UsageError(
                f"{{{name}}} is not a placeholder of this sweep. Did you mean {{{printable(meant)}}}? "
                f"To keep the braces as text, write {{{{{name.strip()}}}}}."
            )
        if unused and _could_be_name(name.casefold()):
            known = printable(", ".join(f"{{{column}}}" for column in columns[:30]))
            raise UsageError(f"{{{name}}} is not a placeholder of this sweep, and the command uses none of {known}.")


def fill(text: str, values: Mapping[str, str]) -> str:
    return _substitute(text, values, values.__getitem__)


def as_word(text: str, variables: Mapping[str, str]) -> str:
    """One word for sh, in which each placeholder expands its variable."""
    parts = _marked(text, variables).split("\0")
    return "".join(f'"${{{part}}}"' if at % 2 else quote(part) for at, part in enumerate(parts) if part) or "''"


def as_shell(text: str, variables: Mapping[str, str]) -> str:
    """Text for bash, in which each placeholder expands its variable to exactly its value."""
    return refer(_marked(text, variables), {variable: name for name, variable in variables.items()})


def _marked(text: str, variables: Mapping[str, str]) -> str:
    """Each placeholder becomes the name of its variable between two NULs, which no command can hold."""
    if "\0" in text:
        raise UsageError("a command cannot hold a NUL character.")
    return _substitute(text, variables, lambda name: f"\0{variables[name]}\0")


def _substitute(text: str, names: Collection[str], value_of: Callable[[str], str]) -> str:
    def replacement(found: re.Match[str]) -> str:
        name = (found["single"] or found["doubled"]).casefold()
        if found["single"]:
            return value_of(name) if name in names else found[0]
        # Other doubled braces belong to template languages.
        ours = name in names or (name == name.strip() and _meant(name, tuple(names)))
        return found[0][1:-1] if ours else found[0]

    return _BRACES.sub(replacement, text)


def _in_braces(texts: Iterable[str]) -> list[str]:
    return [found["single"] for text in texts for found in _BRACES.finditer(text) if found["single"]]


def _could_be_name(name: str) -> bool:
    return bool(_LIKE_A_NAME.fullmatch(name)) and ".." not in name and name.split()[0] not in AWK_WORDS


@lru_cache(maxsize=256)
def _meant(name: str, defined: tuple[str, ...]) -> str | None:
    """The defined name of which `name` is a near miss."""
    if not _could_be_name(name):
        return None
    # Short names such as r1 and r3 are too unlike by the share of letters that they have in common.
    for noise in (r"[\W_]", r"[\W\d_]"):
        stem = re.sub(noise, "", name)
        for other in defined:
            if stem and re.sub(noise, "", other) == stem:
                return other
    return closest(name, defined, cutoff=0.75)
