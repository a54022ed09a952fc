"""Builds markup as a tree, so that no text can ever be taken for markup."""

from xml.etree.ElementTree import Element


def tag(name: str, /, *content: Element | str, **attributes: str | float) -> Element:
    """An element holding `content`, text first. `name` may carry classes, as in `div.card`."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    element = Element(name, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
    element.text = "".join(part for part in content if isinstance(part, str))
    element.extend(part for part in content if not isinstance(part, str))
    return element
