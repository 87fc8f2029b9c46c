from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import shapejit

HAS_PROVIDER = Path(shapejit.__file__).with_name("libshapejit_onnx.so").exists()
needs_provider = pytest.mark.skipif(not HAS_PROVIDER, reason="this build has no provider")


def quiet_options(threads=1):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    return options


def model_of(text, opset=21, **constants):
    """From ONNX's textual syntax."""
    imports = f'"" : {opset}' + (', "com.microsoft" : 1' if "com.microsoft" in text else "")
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return model.SerializeToString()


def assert_same(ours, theirs, tolerance=1e-5):
    for result, expected in zip(ours, theirs, strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        largest = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
        np.testing.assert_allclose(
            result.astype(float), expected.astype(float), 0, tolerance * largest
        )


class Pair:
    """A model's session with the provider, and one of ONNX Runtime alone that fuses nothing."""

    def __init__(self, model, target="cpu", threads=1):
        self.ours = shapejit.onnx.session(model, quiet_options(threads), target=target)
        plain = quiet_options()
        plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.theirs = onnxruntime.InferenceSession(model, plain)
        self.report = shapejit.onnx.report(model, target=target)

    def check(self, tolerance=1e-5, **inputs):
        assert_same(self.ours.run(None, inputs), self.theirs.run(None, inputs), tolerance)
