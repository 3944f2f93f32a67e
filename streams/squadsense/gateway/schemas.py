"""The events' JSON Schemas, which are also in the OpenAPI document.

Those of events in are of the clean form. The reader takes many more forms than these; `docs/input.md` lists them.
"""

from functools import reduce
from operator import or_
from typing import Any

import msgspec
from pydantic import TypeAdapter

from squadsense.events.kinds import KIND_TAGGED, KINDS
from squadsense.events.outgoing import AlertEvent, FormationEvent, RejectedEvent, StyleEvent, TacticEvent
from squadsense.settings import ReadingQuery

EVENTS_OUT = {
    "formation": FormationEvent,
    "tactic": TacticEvent,
    "style": StyleEvent,
    "alert": AlertEvent,
    "rejected": RejectedEvent,
}

_RENAMED = {b'TickEvent"': b'Tick"', b'ResultEvent"': b'MatchResult"'}  # generated clients know them by these
_NEED_NO_TYPE = ("Tick", "PositionEvent", "MatchResult")


def json_schema(name: str) -> dict[str, Any]:
    if name in EVENTS_OUT:
        schema = TypeAdapter(EVENTS_OUT[name]).json_schema()
    else:
        reference, parts = _of_events_in(KIND_TAGGED[name].schema, "#/$defs/{name}")
        schema = parts.pop(reference["$ref"].rpartition("/")[2]) | ({"$defs": parts} if parts else {})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def request_schema() -> tuple[dict[str, Any], dict[str, Any]]:
    """The schema of a body of events, and the components that it refers to."""
    schema, parts = _of_events_in(reduce(or_, (kind.schema for kind in KINDS)), "#/components/schemas/{name}")
    return {"anyOf": [*schema["anyOf"], {"type": "array", "items": {"anyOf": schema["anyOf"]}}]}, parts


def query_parameters() -> list[dict[str, Any]]:
    """Those of a request with events, as OpenAPI lists them."""
    schema = ReadingQuery.model_json_schema()
    parameters = []
    for name, field in schema["properties"].items():
        kind = field.get("anyOf", [{"type": field.get("type")}])[0]  # without null, which a query cannot say
        kind = schema["$defs"]["Profile"] if "$ref" in kind else kind
        parameters.append({"name": name, "in": "query", "description": field["description"], "schema": kind})
    return parameters


def _of_events_in(kind: Any, references: str) -> tuple[dict[str, Any], dict[str, Any]]:
    text = msgspec.json.encode(msgspec.json.schema_components([kind], ref_template=references))
    for name, known_as in _RENAMED.items():
        text = text.replace(name, known_as)
    (schema,), parts = msgspec.json.decode(text)
    for name, part in parts.items():
        del part["additionalProperties"]  # an unknown field never rejects an event
        if name in _NEED_NO_TYPE:
            part["required"].remove("type")
            part["properties"]["type"] = {"description": f"Optional: {part['properties']['type']['enum'][0]}."}
    return schema, parts
