"""The onnx package's node tests pass through the provider wherever they pass without it."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases
from provider_support import needs_provider, quiet_options

import shapejit

pytestmark = needs_provider

PARTS = 6  # A GPU compiles for each case, and several processes can share them.


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def check(session, inputs, case):
    outputs = session.run(None, inputs)
    for result, expected in zip(outputs, map(as_array, case.data_sets[0][1]), strict=True):
        for ours, theirs in (
            zip(result, expected, strict=True) if isinstance(result, list) else [(result, expected)]
        ):
            assert np.shape(ours) == np.shape(theirs)
            if np.asarray(theirs).dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(ours, theirs)


def model_and_inputs(case, with_constants):
    """With constants, all inputs but the first are initializers, as a network's weights are."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    values = map(as_array, case.data_sets[0][0])
    inputs = {given.name: value for given, value in zip(model.graph.input, values, strict=True)}
    for given in list(model.graph.input)[1:] if with_constants else []:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(inputs.pop(given.name), given.name)
        )
        model.graph.input.remove(given)
    return model.SerializeToString(), inputs


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("with_constants", [False, True])
def test_every_case_that_onnx_runtime_passes(cases, with_constants, part, target):
    passed, taken, failures = 0, 0, []
    for case in cases[part::PARTS]:
        try:
            model, inputs = model_and_inputs(case, with_constants)
            check(onnxruntime.InferenceSession(model, quiet_options()), inputs, case)
        except Exception:
            continue
        passed += 1
        try:
            check(shapejit.onnx.session(model, quiet_options(), target=target), inputs, case)
            taken += " 0 regions" not in shapejit.onnx.report(model, target=target).split("\n")[0]
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    print(f"ONNX Runtime passes {passed}, and shapejit runs a region in {taken}")
    assert not failures, "\n".join(failures)
    assert taken > passed / 4
