"""torch.compile, for code that calls it many times over."""

import itertools
import types
from collections.abc import Callable
from typing import Any

import torch

_serials = itertools.count()


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def new_compiled_call(**options: Any) -> Any:
    """Takes a function, its args and its kwargs. `options` are those of torch.compile.

    Dynamo keeps only a few graphs for a code object, so each result has one of its own.
    """
    code = _call.__code__.replace(co_name=f"call_{next(_serials)}")
    return torch.compile(types.FunctionType(code, globals()), **options)
