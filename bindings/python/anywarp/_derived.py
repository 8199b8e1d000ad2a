"""A function for each public operator that `_operators.py` lacks, made from its declaration."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from typing import Any

from . import _operators
from ._call import apply
from ._schema import SCHEMAS, Parameter, Schema, with_inputs

_REQUIRED = inspect.Parameter.empty


def _default(parameter: Parameter) -> Any:
    """None stands for another parameter's value."""
    value = _REQUIRED if parameter.default is None else json.loads(parameter.default)
    if isinstance(value, str) and parameter.hint != "str":
        return None
    return tuple(value) if isinstance(value, list) else value


def _function(schema: Schema) -> Callable[..., Any]:
    """It takes the inputs and then the parameters, but first of all those that have no default."""
    rows = [(name, None if is_optional else _REQUIRED, "Any") for name, is_optional in schema.inputs.items()]
    rows += [(each.name, _default(each), each.hint) for each in schema.parameters.values()]
    listed = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=hint)
        for name, default, hint in sorted(rows, key=lambda row: row[1] is not _REQUIRED)
    ]
    backend = inspect.Parameter("backend", inspect.Parameter.KEYWORD_ONLY, default="auto", annotation="str")
    signature = inspect.Signature([*listed, backend])

    def function(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords).arguments
        op, inputs = with_inputs(schema.name, [*map(given.get, schema.inputs)], *map(given.get, schema.parameters))
        return apply(op, given.get("backend", "auto"), *inputs)

    function.__name__ = function.__qualname__ = schema.name
    function.__module__, vars(function)["__signature__"] = "anywarp", signature
    function.__doc__ = "\n".join(
        [schema.summary, "", *(f"{each.name}: {each.doc}" for each in schema.parameters.values())]
    )
    return function


FUNCTIONS = {
    name: _function(schema)
    for name, schema in SCHEMAS.items()
    if schema.is_public and not hasattr(_operators, "deform_conv2d" if name == "deform_conv" else name)
}
