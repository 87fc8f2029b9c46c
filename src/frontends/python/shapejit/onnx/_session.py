"""Sessions of ONNX Runtime that have our provider."""

import os
import tempfile
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import Error, TargetUnavailable
from .._libraries import load_nvrtc

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtEpDevice, SessionOptions

ModelSource = str | os.PathLike[str] | bytes

_PROVIDER = "ShapejitExecutionProvider"
_registering = threading.Lock()


def library_path() -> str:
    """The provider's shared library, for `register_execution_provider_library`."""
    path = Path(__file__).parents[1] / "libshapejit_onnx.so"
    if not path.exists():
        raise Error("this build has no provider, as it found no headers of ONNX Runtime")
    return str(path)


def _devices_of(provider: str) -> list["OrtEpDevice"]:
    import onnxruntime

    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider]


def _entry(options: "SessionOptions", key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


def _open(
    model: ModelSource, options: "SessionOptions", target: str, **settings: str
) -> "InferenceSession":
    import onnxruntime

    with _registering:
        if not _devices_of(_PROVIDER):
            onnxruntime.register_execution_provider_library("shapejit", library_path())
    devices = {device.ep_metadata["target"]: device for device in _devices_of(_PROVIDER)}
    target = "cuda:0" if target == "cuda" else target
    if target not in devices:
        raise TargetUnavailable(f"target: expected one of {', '.join(devices)}, got {target!r}")
    if target != "cpu":
        load_nvrtc()
    earlier = _entry(options, f"ep.{_PROVIDER.lower()}.target")
    if earlier is None:
        if options.intra_op_num_threads > 0:
            settings["threads"] = str(options.intra_op_num_threads)
        options.add_provider_for_devices([devices[target]], {"target": target, **settings})
        # Unless its own provider is asked for, ONNX Runtime warns of each model that needs it.
        if _entry(options, "session.disable_cpu_ep_fallback") != "1":
            options.add_provider_for_devices(_devices_of("CPUExecutionProvider"), {})
    elif earlier != target:
        raise ValueError(f"options: they were used for {earlier}, and cannot serve {target}")
    # It would otherwise answer an error by running the model without us.
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def session(
    path_or_bytes: ModelSource, options: "SessionOptions | None" = None, *, target: str = "cpu"
) -> "InferenceSession":
    """A session in which shapejit runs what it can, and ONNX Runtime the rest.

    The provider is added to `options`.
    """
    import onnxruntime

    return _open(path_or_bytes, options or onnxruntime.SessionOptions(), target)


def report(path_or_bytes: ModelSource, *, target: str = "cpu") -> str:
    """How many of the model's nodes a session takes, and why it leaves the others."""
    import onnxruntime

    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as file:
        _open(path_or_bytes, onnxruntime.SessionOptions(), target, report=file.name)
        return file.read()
