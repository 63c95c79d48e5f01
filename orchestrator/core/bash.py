"""Follows bash's quoting through a script, to refer to a variable in the way that each place needs.

Only references are ever inserted, never values. Bash does run what it finds in a value in one place, arithmetic
(`a[$(command)]`), so a variable that is used there is first checked to hold a whole number.
"""

import re
from collections.abc import Mapping
from enum import Enum

from orchestrator.core.errors import UsageError
from orchestrator.core.text import quote

MAX_NESTING = 50
_MARK = re.compile(r"\x00(\w+)\x00")
_SEPARATORS = " \t\n;&|()`"
_HERE = re.compile(r"""(<<-?[ \t]*)((?:'[^']*'|"[^"]*"|\\.|[^\s;&|()<>`'"\\])+)""")
_COMPARISON = r"-(?:eq|ne|lt|le|gt|ge)"
_COMPARED_AFTER = re.compile(rf"\S*\s+{_COMPARISON}\s")
_COMPARED_BEFORE = re.compile(rf"\s{_COMPARISON}\s+\S*\Z")
_INTEGER_COMMAND = re.compile(
    r"(?:^|[;&|({\n]|\b(?:then|do|else|if|while)\s)\s*(?:let|(?:declare|local|typeset)\s+-\w*i\w*)\s[^;&|\n]*\Z"
)
_ASSOCIATIVE = re.compile(r"\b(?:declare|local|typeset) +-\w*A\w*((?: +\w+)+)")
_NEARBY = 200  # how far to look for a comparison or an integer command


class _Place(Enum):
    """The value is what refers to a variable there."""

    BARE = '"${%s}"'
    EXPANDING = "${%s}"  # between double quotes, or in a here-document
    SINGLE = "'\"${%s}\"'"
    ANSI = "'\"${%s}\"$'"


def refer(marked: str, names: Mapping[str, str]) -> str:
    """Replaces each NUL-enclosed variable name. `names` says what users call each variable."""
    if "\0" not in marked:
        return marked
    numbers: dict[str, None] = {}
    script = _Scanner(marked, numbers, " ".join(_ASSOCIATIVE.findall(marked)).split())
    script.commands("")
    # On the script's first line, so that bash's line numbers stay right.
    return "".join(_number_check(variable, names[variable]) for variable in numbers) + "".join(script.out)


def _number_check(variable: str, name: str) -> str:
    complaint = quote(f"orch: {{{name}}} is used in arithmetic, but is not a whole number:")
    return (
        f"[[ ${variable} =~ ^[-+]?[0123456789]{{1,18}}$ ]] || "
        f"{{ printf '%s %q\\n' {complaint} \"${variable}\" >&2; exit 2; }}; "
    )


class _Scanner:
    def __init__(self, text: str, numbers: dict[str, None], associative: list[str], depth: int = 0) -> None:
        self.text = text
        self.at = 0
        self.out: list[str] = []
        self.numbers = numbers  # the variables that must hold whole numbers
        self.associative = associative  # the arrays whose subscripts are not arithmetic
        self.depth = depth
        self.in_test = False  # between [[ and ]]
        self.in_arithmetic = False
        self.start = 0  # of the innermost $(...)
        self.listed = ""  # the array whose elements are being listed, as in a=([1]=x)
        # The here-documents whose bodies begin on the next line: where `out` has the operator, it, and its word.
        self.pending: list[tuple[int, str, str]] = []

    def peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self.text, self.at)

    def take(self, pattern: str) -> bool:
        if found := self.peek(pattern):
            self.copy(len(found[0]))
        return bool(found)

    def copy(self, count: int = 1) -> None:
        self.out.append(self.text[self.at : self.at + count])
        self.at += count

    def before(self, closer: str) -> bool:
        """False at the end of the text, and at `closer`, which it takes."""
        return self.at < len(self.text) and not (closer and self.take(closer))

    def enter(self, arithmetic: bool) -> tuple[bool, bool, int]:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise UsageError(f"the shell text is nested more than {MAX_NESTING} deep.")
        outer = self.in_test, self.in_arithmetic, self.start
        self.in_arithmetic = arithmetic
        return outer

    def leave(self, outer: tuple[bool, bool, int]) -> None:
        self.depth -= 1
        self.in_test, self.in_arithmetic, self.start = outer

    def commands(self, closer: str, *, substituted: bool = False) -> None:
        outer = self.enter(arithmetic=False)
        if substituted:
            self.in_test, self.start = False, self.at
        while self.before(closer):
            if (self.at == 0 or self.text[self.at - 1] in _SEPARATORS) and self.word_start():
                continue
            if self.take(r"\("):
                self.commands(r"\)")
            elif self.take(r"\n"):
                self.here_documents()
            elif self.take("<<<"):
                pass
            elif here := _HERE.match(self.text, self.at):
                if "\0" in here[2]:
                    raise UsageError("the word that ends a here-document cannot hold a placeholder.")
                self.pending.append((len(self.out), here[1], here[2]))
                self.copy(len(here[0]))
            else:
                self.unquoted()
        self.leave(outer)

    def word_start(self) -> bool:
        if comment := self.peek(r"#[^\n]*"):
            self.out.append(comment[0].replace("\0", ""))
            self.at = comment.end()
        elif self.take(r"\(\("):
            self.arithmetic(r"\)\)")
        elif self.take(r"\[\[(?=\s)"):
            self.in_test = True
        elif self.take(r"\]\]"):
            self.in_test = False
        elif self.take(r"case(?=\s+[^\n;]{1,200}?\sin\s)"):
            self.commands(r"(?<=[\s;])esac\b")  # its patterns end in a ) that closes nothing
        elif array := self.peek(r"(\w+)(?=\[[^\]\n]{1,200}\]\+?=)"):
            self.copy(len(array[0]))
            self.subscript(array[1])
        elif array := self.peek(r"(\w+)\+?=\("):
            self.copy(len(array[0]))
            self.elements(array[1])
        elif self.listed and self.peek(r"\[[^\]\n]{1,200}\]\+?="):
            self.subscript(self.listed)
        else:
            return False
        return True

    def elements(self, array: str) -> None:
        outer, self.listed = self.listed, array
        self.commands(r"\)")
        self.listed = outer

    def unquoted(self) -> None:
        if self.take("'"):
            self.literal(_Place.SINGLE)
        elif self.take(r"\$'"):
            self.literal(_Place.ANSI)
        elif self.take('"'):
            self.expanding('"')
        else:
            self.step(_Place.BARE)

    def literal(self, place: _Place) -> None:
        while self.before("'"):
            if not self.reference(place) and not (place is _Place.ANSI and self.escape(place)):
                self.copy()

    def expanding(self, closer: str) -> None:
        while self.before(closer):
            self.step(_Place.EXPANDING)

    def step(self, place: _Place) -> None:
        if not (self.reference(place) or self.escape(place) or self.expansion(place)):
            self.copy()

    def escape(self, place: _Place) -> bool:
        if self.peek(r"\\\x00"):
            # It must not escape the reference. Between quotes it stood for itself.
            self.out.append("" if place is _Place.BARE else "\\\\")
            self.at += 1
            return True
        return self.take(r"(?s)\\.")

    def expansion(self, place: _Place) -> bool:
        if self.take(r"\$\(\("):
            self.arithmetic(r"\)\)")
        elif self.take(r"\$\["):
            self.arithmetic(r"\]")
        elif self.take(r"\$\("):
            self.commands(r"\)", substituted=True)
        elif backquoted := self.peek(r"(?s)`((?:\\.|[^`\\])*)`"):
            self.backquotes(backquoted, place)
        elif parameter := self.peek(r"\$\{[#!]?(\w+|[@*#?$!-])"):
            self.copy(len(parameter[0]))
            self.parameter(parameter[1], place)
        else:
            return False
        return True

    def backquotes(self, found: re.Match[str], place: _Place) -> None:
        """Bash takes one layer of backslashes off before it reads what is between them."""
        if "\0" not in found[0]:
            return self.copy(len(found[0]))
        escaped = r'\\([\\`$"])' if place is _Place.EXPANDING else r"\\([\\`$])"
        inner = _Scanner(re.sub(escaped, r"\1", found[1]), self.numbers, self.associative, self.depth)
        inner.commands("")
        self.out.append("`" + re.sub(r"[\\`]", r"\\\g<0>", "".join(inner.out)) + "`")
        self.at = found.end()
        return None

    def parameter(self, name: str, place: _Place) -> None:
        self.subscript(name)
        if self.take(r":(?![-=+?])"):
            self.arithmetic(r"\}")
            return
        # In "${x:-'a'}" the single quotes are text; in "${x#'a'}" they quote.
        plain_quotes = place is _Place.EXPANDING and self.peek(r":?[-=+?]")
        outer = self.enter(self.in_arithmetic)
        while self.before(r"\}"):
            if not (plain_quotes and self.take("'")):
                self.unquoted()
        self.leave(outer)

    def subscript(self, array: str) -> None:
        if self.take(r"\["):
            self.arithmetic(r"\]", numeric=array not in self.associative)

    def arithmetic(self, closer: str, *, numeric: bool = True) -> None:
        outer = self.enter(numeric)
        while self.before(closer):
            if self.take(r"\("):
                self.arithmetic(r"\)", numeric=numeric)
            elif self.take(r"\["):
                self.arithmetic(r"\]", numeric=numeric)
            elif numeric and (mark := _MARK.match(self.text, self.at)):
                self.number(mark)
            else:
                self.unquoted()
        self.leave(outer)

    def number(self, mark: re.Match[str]) -> None:
        variable = mark[1]
        self.numbers[variable] = None
        neighbours = self.text[mark.start() - 1] + self.text[mark.end() : mark.end() + 1]
        # 010 is ten, not octal, unless the placeholder is only a part of a number or name.
        decimal = f"(${{{variable}%%[0-9]*}}10#${{{variable}#[-+]}})"
        self.out.append(f"${{{variable}}}" if re.search(r"[\w#\x00]", neighbours) else decimal)
        self.at = mark.end()

    def reference(self, place: _Place) -> bool:
        mark = _MARK.match(self.text, self.at)
        if not mark:
            return False
        before = self.text[max(self.start, self.at - _NEARBY) : self.at]
        after = self.text[mark.end() : mark.end() + _NEARBY]
        compared = self.in_test and (_COMPARED_BEFORE.search(before) or _COMPARED_AFTER.match(after))
        if self.in_arithmetic or compared or _INTEGER_COMMAND.search(before):
            self.numbers[mark[1]] = None
        self.out.append(place.value % mark[1])
        self.at = mark.end()
        return True

    def here_documents(self) -> None:
        pending, self.pending = self.pending, []
        for position, operator, word in pending:
            delimiter = re.sub(r"""'([^']*)'|"([^"]*)"|\\(.)""", lambda found: found[found.lastindex or 0], word)
            tabs = r"\t*" if "-" in operator else ""
            end = re.compile(rf"(?m)^{tabs}{re.escape(delimiter)}$").search(self.text, self.at)
            stop, resume = end.span() if end else (len(self.text), len(self.text))
            body, last_line = self.text[self.at : stop], self.text[stop:resume]
            if "\0" in body:
                if delimiter != word:
                    # Nothing expands after a quoted word, so unquote it and escape the body instead.
                    body = re.sub(r"[\\$`]", r"\\\g<0>", body)
                    fresh = "ORCH_END" + "_" * (1 + max(map(len, re.findall("ORCH_END(_*)", body)), default=0))
                    self.out[position] = operator + fresh
                    last_line = fresh if end else ""
                inner = _Scanner(body, self.numbers, self.associative, self.depth)
                inner.expanding("")
                body = "".join(inner.out)
            self.out.append(body + last_line)
            self.at = resume
            self.take(r"\n")
