"""resources.xml, flat or JSDL 1.0. A client wrote it, so nothing in it is trusted."""

import math
import re
from decimal import Decimal
from typing import Any

from lxml import etree
from msgspec import Struct

from orchestrator.core.errors import UsageError, suggest
from orchestrator.core.units import ceil_div
from orchestrator.inputs.constraint_names import CONSTRAINTS, Constraint, constraint_named

MAX_STAGED = 10_000
MAX_FILE_NAME = 1024
Element = etree._Element

_JSDL_NAMES = {
    "individualphysicalmemory": "PhysicalMemory",
    "individualdiskspace": "DiskSpace",
    "individualcpuspeed": "CPUSpeed",
    "walltimelimit": "WallClockTime",
    "memorylimit": "PhysicalMemory",
}
_UPPER_BOUNDS = ("upperboundedrange", "upperbound")
_LOWER_BOUNDS = ("lowerboundedrange", "lowerbound")
_DOUBLE = re.compile(r"\+?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?")


class ClientRequest(Struct):
    fields: dict[str, Any] = {}  # by Constraint.field
    inputs: list[str] = []
    outputs: list[str] = []


def parse_resources_xml(data: bytes) -> ClientRequest:
    request = ClientRequest()
    if not data.strip():
        raise UsageError("it is empty. To ask for nothing, remove it or write <Resources/>.")
    # Templates leave blank lines above the declaration, which XML forbids. Below it they keep the line numbers right.
    root = _parse(re.sub(rb"\A(\xef\xbb\xbf|)(\s++)(<\?xml[^>]*+>)", rb"\1\3\2", data))
    if _tag(root) not in ("resources", "jobdefinition", "jobdescription"):
        raise _error(root, "the outermost element must be Resources, or JSDL's JobDefinition.")
    stated: list[Element] = []
    _collect(root, stated, request)
    by_tag: dict[str, int | str] = {}
    for element in stated:
        constraint, value = _read_constraint(element, jsdl=_tag(root) != "resources")
        if by_tag.setdefault(_tag(element), value) != value:
            raise _error(element, "it is given twice, with different values.")
        # JSDL has two names for some limits, and both bind.
        tighter = max if constraint.name == "CPUSpeed" else min
        request.fields[constraint.field] = tighter(value, request.fields.get(constraint.field, value))
    return request


def _parse(data: bytes) -> Element:
    parser = etree.XMLParser(
        resolve_entities=False, load_dtd=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise UsageError(f"it is not well-formed XML: {str(error.msg)[:300]!r}") from None
    declared: Any = root.getroottree().docinfo.internalDTD
    if (declared is not None and declared.entities()) or next(root.iter(etree.Entity), None) is not None:
        raise UsageError("it uses entities, which are not loaded. Write the values out.")
    return root


def _name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _tag(element: Element) -> str:
    return _name(element).casefold()


def _error(element: Element, message: str) -> UsageError:
    return UsageError(f"line {element.sourceline}, {_name(element)[:80]}: {message}")


def _children(element: Element) -> list[Element]:
    for text in (element.text, *(child.tail for child in element)):
        if text and text.strip():
            raise _error(element, f"it holds the text {text.strip()[:80]!r} where elements belong.")
    return list(element)


def _text(element: Element) -> str:
    if len(element):
        raise _error(element[0], f"it does not belong in {_name(element)[:80]}.")
    return (element.text or "").strip()


def _collect(element: Element, stated: list[Element], request: ClientRequest) -> None:
    """Whatever is not known to be something else counts as a constraint, so that none is dropped unseen."""
    match _tag(element):
        case "jobdefinition" | "jobdescription" | "resources":
            for attribute in map(str, element.attrib):
                if attribute.casefold() in CONSTRAINTS:
                    raise _error(element, f"{attribute} is an attribute, but constraints must be elements.")
            for child in _children(element):
                _collect(child, stated, request)
        case "jobidentification":
            pass
        case "application":
            # The provider chooses the program and its arguments; only the limits count.
            for child in element.iterdescendants():
                if _tag(child).endswith("limit") or _tag(child) in CONSTRAINTS:
                    stated.append(child)
        case "datastaging":
            _read_staging(element, request)
        case _:
            stated.append(element)


def _read_staging(element: Element, request: ClientRequest) -> None:
    tags = [_tag(child) for child in _children(element)]
    name = _text(element[tags.index("filename")]) if tags.count("filename") == 1 else ""
    if not name:
        raise _error(element, "it must have one FileName.")
    if len(name) > MAX_FILE_NAME:
        raise _error(element, f"its FileName is over the limit of {MAX_FILE_NAME} characters.")
    if len(request.inputs) + len(request.outputs) == MAX_STAGED:
        raise _error(element, f"there are more than the limit of {MAX_STAGED:,} of these.")
    (request.outputs if "target" in tags and "source" not in tags else request.inputs).append(name)


def _read_constraint(element: Element, *, jsdl: bool) -> tuple[Constraint, int | str]:
    try:
        constraint = constraint_named(_JSDL_NAMES.get(_tag(element), _name(element)), client=True)
    except UsageError as error:
        raise UsageError(f"line {element.sourceline}: {error}") from None
    for part in element.iter():
        for attribute in map(str, part.attrib):
            if not attribute.startswith("{") and attribute.casefold() not in ("epsilon", "exclusivebound"):
                raise _error(part, f"the attribute {attribute[:80]} is not known. Write the value as text, like 2G.")
    if constraint.name == "CPUArchitecture":
        named = len(element) == 1 and _tag(_children(element)[0]) == "cpuarchitecturename"
        return constraint, _value(element, constraint, _text(element[0] if named else element))
    if len(element):
        return constraint, _read_range(element, constraint)
    # In a JSDL document only our own names keep our units.
    ours = _tag(element) in ("physicalmemory", "diskspace", "cpuspeed") or not (jsdl or _tag(element) in _JSDL_NAMES)
    return constraint, _value(element, constraint, _text(element) if ours else _in_our_unit(element, constraint))


def _value(element: Element, constraint: Constraint, text: str) -> int | str:
    try:
        return constraint.parse(text)
    except UsageError as error:
        raise _error(element, str(error)) from None


def _in_our_unit(element: Element, constraint: Constraint) -> str:
    """JSDL's bytes, seconds and hertz as a bare number of ours. Anything else stays as it is."""
    text = _text(element)
    if not _DOUBLE.fullmatch(text):
        return text
    amount = math.ceil(Decimal(text))
    if element.get("exclusiveBound") in ("true", "1"):
        amount = amount - 1 if _tag(element) in _UPPER_BOUNDS else math.floor(Decimal(text)) + 1
    return str(ceil_div(amount, constraint.jsdl_unit))


def _read_range(element: Element, constraint: Constraint) -> int:
    """The most that the range names; for CPUSpeed, which is a floor, the least."""
    bounds = [
        bound for child in _children(element) for bound in (_children(child) if _tag(child) == "range" else [child])
    ]
    floor = constraint.name == "CPUSpeed"
    amounts: list[int] = []
    for bound in bounds:
        if _tag(bound) not in ("exact", *_UPPER_BOUNDS, *_LOWER_BOUNDS):
            hint = suggest(_name(bound), ("Exact", "UpperBoundedRange", "LowerBoundedRange", "Range"))
            raise _error(bound, f"it does not belong in {_name(element)}. {hint}")
        text = _in_our_unit(bound, constraint)
        if text == "0" and _tag(bound) in _LOWER_BOUNDS and len(bounds) > 1:
            continue
        if floor and _tag(bound) in _UPPER_BOUNDS:
            raise _error(element, "only a least speed can be asked for. Use LowerBoundedRange.")
        amounts.append(int(_value(element, constraint, text)))
    if not amounts:
        raise _error(element, "its range has no bound above zero.")
    return min(amounts) if floor else max(amounts)
