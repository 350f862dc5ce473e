"""The OpenAPI document, generated from the routes and their models."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from xbaton._daemon.api.errors import CODES
from xbaton._daemon.api.models import ErrorBody
from xbaton._daemon.api.routes import Route

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_HEADER_HELP = {
    "Idempotency-Key": "Repeating a request with its key returns the session that it began.",
    "Range": "One range of bytes.",
}


def openapi_document(routes: Sequence[Route], version: str) -> Json:
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(ErrorBody, "serialization")]
    models += [(route.reply, "serialization") for route in routes if isinstance(route.reply, type)]
    models += [(route.body, "validation") for route in routes if route.body]
    _, definitions = models_json_schema(models, ref_template=_REFERENCE)
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "xbaton", "version": version},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route) -> Json:
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    success: Json = {"description": "Success"}
    if route.reply:
        success["content"] = _content(route.reply)
    responses = {str(route.status): success}
    if route.is_download:
        responses["206"] = {**success, "description": "The range that was asked for"}
    for status in sorted(_errors(route)):
        responses[str(status)] = {"description": CODES[status], "content": _content(ErrorBody)}
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": description,
        "parameters": _parameters(route),
        "responses": responses,
        "security": [] if route.access == "open" else [{"token": []}],
    }
    if route.body:
        operation["requestBody"] = {"required": True, "content": _content(route.body)}
    return operation


def _errors(route: Route) -> set[int]:
    statuses = {400, *route.errors}
    if route.access != "open":
        statuses |= {401, 403, 422, 503}
    if "{" in route.path:
        statuses.add(404)
    if route.body:
        statuses |= {408, 413, 415}
    return statuses


def _parameters(route: Route) -> list[Json]:
    text = {"type": "string"}
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": text}
        for name in re.findall(r"{(\w+)}", route.path)
    ]

    def add(name: str, place: str, description: str, schema: Json) -> None:
        parameters.append({"name": name, "in": place, "description": description, "schema": schema})

    query = route.query.model_json_schema(ref_template=_REFERENCE)
    for name, schema in query["properties"].items():
        without_null = schema.get("anyOf", [schema])[0]
        add(name, "query", schema.get("description", ""), without_null)
        if name in query.get("required", ()):
            parameters[-1]["required"] = True
    if route.is_download:
        add("ticket", "query", "From the session's /ticket, instead of a token.", text)
    for name in route.headers:
        add(name, "header", _HEADER_HELP[name], text)
    return parameters


def _content(kind: type[BaseModel] | str) -> Json:
    if isinstance(kind, str):
        return {kind: {}}
    return {"application/json": {"schema": {"$ref": _REFERENCE.format(model=kind.__name__)}}}
