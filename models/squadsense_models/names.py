"""Names from open sets: roles, modes, maps and formations."""

import re
from unicodedata import normalize

_ROLE = re.compile(r"[^,;|]+")
_PRINTED_LIST = re.compile(r"\[(.*)]|{(.*)}|c\((.*)\)", re.DOTALL)
_PRINTED_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^,;|\s][^,;|]*)""")


def fold(name: str) -> str:
    """The same however it was typed. Folding case can undo normalisation and the reverse, so both are done twice."""
    for _ in range(2):
        name = " ".join(normalize("NFKC", name.casefold()).split())
    return name


def split_roles(text: str) -> list[str]:
    """From `assault`, `assault|jet`, `assault, jet`, or a list as JSON, Python, PostgreSQL or R prints it."""
    if printed := _PRINTED_LIST.fullmatch(text.strip()):
        return list(map("".join, _PRINTED_ITEM.findall("".join(printed.groups("")))))
    return _ROLE.findall(text)
