"""Which layers shapejit can stand in for."""

import torch
from torch import nn

HEAVY_MODULES = (nn.modules.conv._ConvNd, nn.Linear, nn.MultiheadAttention, nn.RNNBase)
_CPU_TYPES = {nn.Conv2d: (torch.float32,), nn.Linear: (torch.float32, torch.float64)}
_CUDA_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def obstacle_in(module: nn.Module) -> str | None:
    """Why shapejit cannot stand in for it."""
    if type(module) not in _CPU_TYPES:
        return f"it is a {type(module).__name__}"
    if has_hooks(module):
        return "it has hooks"
    if getattr(module, "padding_mode", "zeros") != "zeros":
        return f"its padding is {module.padding_mode}"
    dtype, device = module.weight.dtype, module.weight.device.type
    if dtype not in {"cpu": _CPU_TYPES[type(module)], "cuda": _CUDA_TYPES}.get(device, ()):
        return f"it has no kernel for {dtype} on {device}"
    return None
