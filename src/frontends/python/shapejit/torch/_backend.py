"""torch.compile(model, backend="shapejit")."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from ._report import Left, observed_call

_MODES_WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")
_GRADIENTS = "gradients are on; call the model under torch.no_grad()"

_warned: set[tuple[Any, str]] = set()


def _warn_once(reason: str) -> None:
    """For each function that Dynamo captures, however often it does."""
    key = (torch._guards.CompileContext.current_compile_id().frame_id, reason)
    if key not in _warned:
        _warned.add(key)
        warnings.warn(f"shapejit took nothing of a captured graph: {reason}", stacklevel=2)


def _for_training(module: fx.GraphModule, inputs: Sequence[Any], uses_inductor: bool) -> Any:
    from ._training import take_convolutions

    calls = [node for node in module.graph.nodes if node.op.startswith("call")]
    taken = take_convolutions(module, uses_inductor)
    left = [Left.of(node, _GRADIENTS, []) for node in calls if node not in taken]
    if not taken:
        _warn_once(_GRADIENTS)
    run = torch._dynamo.lookup_backend("inductor" if uses_inductor else "eager")(module, inputs)

    def observed(*arguments: Any) -> Any:
        observed_call(len(taken), left, ())
        return run(*arguments)

    return observed


def _needs_gradients(module: fx.GraphModule) -> bool:
    computed = (node for node in module.graph.nodes if node.op.startswith("call"))
    values = torch.utils._pytree.tree_leaves([node.meta.get("example_value") for node in computed])
    return any(getattr(value, "grad_fn", None) is not None for value in values)


def compile_graph(module: fx.GraphModule, inputs: Sequence[Any], **settings: Any) -> Any:
    """`settings` are the fields of Options."""
    # These take seconds to import, which a user of LocallyConnected2d need not wait for.
    from torch._dynamo.backends.common import aot_autograd

    from ._preparing import prepare, simplify
    from ._program import Options, Program

    options = Options(**settings)
    if _needs_gradients(module):
        return _for_training(module, inputs, options.uses_inductor)

    def for_inference(functional: fx.GraphModule, _: Any) -> Program:
        metadata = torch._guards.TracingContext.get().fw_metadata
        # Tokens for side effects come before the inputs.
        infos = enumerate(metadata.input_info, len(metadata.tokens))
        written = {index for index, info in infos if info.mutates_data}
        unchanged = sorted(set(metadata.static_input_indices) - written)
        simplify(functional.graph)
        program = Program(functional, unchanged, options)
        if not program.nodes_taken and program.left:
            first = max(program.left, key=lambda node: bool(node.weights))
            _warn_once(f"{first.operator}: {first.reason}")
        return program

    prepare(module)
    as_it_is = torch._dynamo.backends.debugging.boxed_nop
    return aot_autograd(inference_compiler=for_inference, fw_compiler=as_it_is)(module, inputs)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """What torch.compile calls for backend="shapejit".

    With options={"fallback": "eager"}, what shapejit lacks is left to eager PyTorch, and not to
    Inductor. With {"weight_bits": 8} or 4, the weights of linear layers are quantized.
    """
    others = dict(options or {})
    fallback = others.pop("fallback", "inductor")
    weight_bits = others.pop("weight_bits", None)
    if weight_bits not in (None, 4, 8):
        raise ValueError(f"weight_bits: expected 4 or 8, got {weight_bits!r}")
    if others:
        raise ValueError(
            f"options: shapejit has only 'fallback' and 'weight_bits', got {', '.join(others)}"
        )
    if fallback not in ("inductor", "eager"):
        raise ValueError(f"fallback: expected 'inductor' or 'eager', got {fallback!r}")
    settings = {"uses_inductor": fallback == "inductor", "replays": mode in _MODES_WITH_CUDA_GRAPHS}
    return compile_graph(module, example_inputs, weight_bits=weight_bits, **settings)


backend.reset = _warned.clear  # type: ignore[attr-defined]  # torch.compiler.reset() calls it.
