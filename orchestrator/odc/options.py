"""Command lines as ODC's own plugins read them: a value may begin with a dash, and a name may be cut short."""

from collections.abc import Sequence

from orchestrator.core.errors import UsageError, suggest

_SHORT = {"-h": "--help", "-v": "--version"}


class Option:
    """Without a `value`, which names it in the help, it is a switch."""

    def __init__(self, name: str, value: str, purpose: str, *, default: str = "", many: bool = False) -> None:
        self.name = name
        self.value = value
        self.purpose = purpose
        self.default = default
        self.many = many


PARTITION = Option("--id", "PARTITION", "the partition's id")
HELP = Option("--help", "", "print this text (also -h)")
VERSION = Option("--version", "", "print the version (also -v)")
STOCK_LOG_OPTIONS = (
    Option("--logdir", "X", "accepted and ignored"),
    Option("--severity", "X", "accepted and ignored"),
    Option("--infologger", "", "accepted and ignored"),
)


class Arguments:
    def __init__(self, options: Sequence[Option], words: Sequence[str]) -> None:
        self._options = {option.name: option for option in options}
        self._given: dict[str, list[str]] = {}
        left = list(reversed(words))
        while left:
            word, equals, attached = left.pop().partition("=")
            option = self._find(word)
            if option.name in self._given and not option.many:
                raise UsageError(f"{option.name} is given twice.")
            if equals and not option.value:
                raise UsageError(f"{option.name} takes no value.")
            values = self._given.setdefault(option.name, [])
            if option.value:
                if not equals and not left:
                    raise UsageError(f"{option.name} needs a value.")
                values.append(attached if equals else left.pop())
            while option.many and left and not left[-1].startswith("-"):
                values.append(left.pop())

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def __getitem__(self, name: str) -> str:
        return self._given[name][0] if name in self._given else self._options[name].default

    def all(self, name: str) -> list[str]:
        return self._given.get(name, [])

    def _find(self, word: str) -> Option:
        word = _SHORT.get(word, word)
        if word in self._options:
            return self._options[word]
        if not word.startswith("-"):
            raise UsageError(f"{word[:80]!r} belongs to no option. Put quotes around a value that has spaces.")
        matches = [name for name in self._options if name.startswith(word)]
        if len(matches) > 1:
            raise UsageError(f"{word} could be {' or '.join(matches)}.")
        if not matches:
            raise UsageError(f"unknown option {word[:80]}. {suggest(word, self._options)}")
        return self._options[matches[0]]


def help_text(program: str, summary: str, options: Sequence[Option]) -> str:
    rows = (
        f"  {f'{o.name} {o.value}':<22} {o.purpose}" + (f" (default: {o.default})" if o.default else "")
        for o in options
    )
    return "\n".join((f"usage: {program} [options]", "", summary, "", *rows, ""))
