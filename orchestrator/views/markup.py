"""HTML and SVG as a tree. Text goes in only as text, and the serialiser escapes it."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, tostring

from orchestrator.core.text import printable

Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: str | float | None) -> Element:
    """`name` may carry classes, as in `rect.bar.failed`. Children that are None are left out."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        if value is not None:
            element.set(key.replace("_", "-"), printable(value) if isinstance(value, str) else number(value))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child, lines=True)
        elif child:
            element.text = (element.text or "") + printable(child, lines=True)
    return element


def number(value: float) -> str:
    return f"{round(value, 1):g}"


def table(heads: Iterable[str], rows: Iterable[Iterable[Child]]) -> Element:
    """A head that begins with `#` makes a column of figures."""
    heads = list(heads)
    styles = [".figure" if head.startswith("#") else "" for head in heads]
    head_row = tag("tr", *(tag(f"th{style}", head.lstrip("#")) for style, head in zip(styles, heads, strict=True)))
    body = (tag("tr", *(tag(f"td{style}", cell) for style, cell in zip(styles, row, strict=True))) for row in rows)
    return tag("div.scrolls", tag("table", tag("thead", head_row), tag("tbody", *body)))


def document(root: Element) -> str:
    return f"<!doctype html>\n{tostring(root, encoding='unicode', method='html')}\n"
