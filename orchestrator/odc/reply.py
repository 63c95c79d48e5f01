"""The XML that ODC reads."""

from lxml import etree

from orchestrator.core.errors import UsageError


def submit_block(*, rms: str, zone: str, agents: int, slots: int, config_file: str = "", env_file: str = "") -> bytes:
    """One line, with its tags in the stock order. An empty path is left out."""
    paths = {tag: path for tag, path in (("configFile", config_file), ("envFile", env_file)) if path}
    block = etree.Element("submit")
    for tag, value in {"rms": rms, **paths, "agents": str(agents), "zone": zone, "slots": str(slots)}.items():
        try:
            etree.SubElement(block, tag).text = value
        except ValueError:
            raise UsageError(f"{tag} {value!r} has a control character or is not UTF-8, which XML forbids.") from None
    return etree.tostring(block, encoding="utf-8") + b"\n"
