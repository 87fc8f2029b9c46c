import subprocess
import sys

import numpy as np
import onnx
import pytest

MODEL = """
<ir_version: 9, opset_import: ["" : 20]>
net (float[batch, 3, 9, 9] x, float[1, 2, 20] signal, float[1, 2, 4, 4, 4] volume,
     float[batch, 2, 5, 8] q) => (float[batch, 10] y) {
  c1 = Conv <strides = [2, 2], auto_pad = "SAME_LOWER"> (x, w1, b1)
  r1 = Relu (c1)
  c2 = Conv <group = 4, pads = [1, 1, 1, 1]> (r1, w2)
  c3 = Conv <group = 4, pads = [1, 1, 1, 1]> (c2, w2)
  flat = Flatten (c3)
  y = Gemm <transB = 1> (flat, w3, b3)
  filtered = Conv <pads = [2, 0], dilations = [2]> (signal, w4)
  solid = Conv (volume, w5)
  keys = Transpose <perm = [0, 1, 3, 2]> (q)
  scores = MatMul (q, keys)
  projected = MatMul (q, w6)
}
"""
WEIGHTS = {
    "w1": (4, 3, 2, 2),
    "b1": (4,),
    "w2": (4, 1, 3, 3),
    "w3": (10, 100),
    "b3": (10,),
    "w4": (6, 2, 3),
    "w5": (2, 2, 1, 1, 1),
    "w6": (8, 7),
}


def run(module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def model(tmp_path):
    net = onnx.parser.parse_model(MODEL)
    net.graph.node[0].name = "stem #1 {a}\nk=2"
    for name, shape in WEIGHTS.items():
        net.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), name))
    onnx.save(net, tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def test_the_manifest(model):
    assert run("shapejit.onnx", model, "--dim", "batch=3").stdout.splitlines() == [
        "# batch=3",
        "conv2d x=3x3x9x9 k=4 kernel=2x2 stride=2 pad=1,1,0,0 bias=1 name=stem__1__a__k_2 count=1",
        "conv2d x=3x4x5x5 k=4 kernel=3x3 pad=1 groups=4 name=Conv_2 count=2",
        "gemm m=3 n=10 k=100 tb=1 prepack=b bias=1 name=Gemm_5 count=1",
        "conv2d x=1x2x1x20 k=6 kernel=1x3 dilation=1x2 pad=0,2,0,0 name=Conv_6 count=1",
        "conv3d x=1x2x4x4x4 k=2 kernel=1x1x1 name=Conv_7 count=1",
        "transpose shape=6x5x8 perm=0,2,1 name=Transpose_8 count=1",
        "gemm m=5 n=5 k=8 batch=6 name=MatMul_9 count=1",
        "gemm m=30 n=7 k=8 prepack=b name=MatMul_10 count=1",
        "# skipped 1 Flatten, 1 Relu",
    ]


def test_the_tool_takes_the_manifest_of_several_sizes(model, cache):
    manifest = model.with_suffix(".txt")
    manifest.write_text(run("shapejit.onnx", model, "--dim", "batch=1,2").stdout)
    assert "14 kernels" in run("shapejit", "prewarm", manifest, "--cache", cache).stdout


def test_a_dimension_with_no_value_skips_what_depends_on_it(model):
    result = run("shapejit.onnx", model)
    assert "no --dim for ['batch']" in result.stderr
    assert "an input's shape is batchx3x9x9" in result.stdout and "name=Conv_6" in result.stdout


def test_bad_usage(model):
    (garbage := model.with_name("garbage")).write_text("not a model")
    (empty := model.with_name("empty")).touch()
    for arguments, cause in [
        ((model, "--dim", "n=1"), "no dimension 'n'; it has ['batch']"),
        ((model, "--dim", "batch=x"), "expected NAME=N"),
        ((model.with_name("absent"),), "No such file"),
        ((garbage,), "as an ONNX model"),
        ((empty,), "holds no ONNX graph"),
    ]:
        result = run("shapejit.onnx", *arguments)
        assert result.returncode == 2 and cause in result.stderr


def test_shapes_that_the_model_computes_are_followed(tmp_path):
    net = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20]>
    net (float[n, 12] x) => (float[a, b] y) <int64[1] zero = {0}, int64[1] one = {1}> {
      size = Shape <start = 1> (x)
      three = Constant <value = int64[1] {3}> ()
      third = Div (size, three)
      part = Slice (x, zero, third, one)
      y = Transpose (part)
    }""")
    onnx.save(net, tmp_path / "net.onnx")
    assert "shape=5x4 " in run("shapejit.onnx", tmp_path / "net.onnx", "--dim", "n=5").stdout


def manifest_of(net, folder, *arguments, **saving):
    onnx.save(net, folder / "net.onnx", **saving)
    result = run("shapejit.onnx", folder / "net.onnx", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def two_layers(batch, between="Relu"):
    return onnx.parser.parse_model(f"""
    <ir_version: 9, opset_import: ["" : 20, "own" : 1]>
    net (float[{batch}, 2, 4, 4] x, float[2, 2, 1, 1] w) => (float[{batch}, 2, 4, 4] y)
        <float[{batch}, 2, 4, 4] h, float[{batch}, 2, 4, 4] r> {{
      h = Conv (x, w)
      r = {between} (h)
      y = Conv <strides = [1, 1]> (r, w)
    }}""")


def test_shapes_left_from_the_export_are_ignored(tmp_path):
    net = two_layers(1)
    net.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    assert "x=8x2x4x4 k=2 kernel=1x1 name=Conv_0 count=2" in manifest_of(net, tmp_path, "--dim=N=8")
    net.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3
    assert "x=3x2x4x4 k=2 kernel=1x1 name=Conv_0 count=2" in manifest_of(net, tmp_path)


def test_declared_shapes_lead_past_an_unknown_operator(tmp_path):
    assert "count=2" in manifest_of(two_layers("N", "own.Gate"), tmp_path, "--dim=N=8")


def test_an_extent_of_minus_one_is_open(tmp_path):
    assert "conv2d" not in manifest_of(two_layers(-1), tmp_path)
    assert "x=5x2x4x4 k=2 kernel=1x1 name=Conv_0 count=2" in manifest_of(
        two_layers(-1), tmp_path, "--dim=x:0=5"
    )


def test_small_tensors_are_read_from_external_data(tmp_path):
    net = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20]>
    net (float[60] x) => (float[a, b] y) {
      rows = Reshape (x, shape)
      scaled = Mul (rows, two)
      y = MatMul (scaled, w)
    }""")
    net.graph.initializer.append(onnx.numpy_helper.from_array(np.array([5, 12]), "shape"))
    for name, value in (("two", np.float32(2)), ("w", np.ones((12, 7), "f"))):
        tensor = onnx.numpy_helper.from_array(np.asarray(value), name)
        net.graph.node.insert(0, onnx.helper.make_node("Constant", [], [name], value=tensor))
    external = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    assert "gemm m=5 n=7 k=12 prepack=b" in manifest_of(net, tmp_path, location="data", **external)
    (tmp_path / "data").unlink()
    result = run("shapejit.onnx", tmp_path / "net.onnx")
    assert result.returncode == 0 and "cannot read external data" in result.stderr


def test_transposes_that_move_no_data_at_run_time_are_skipped(tmp_path):
    net = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20]>
    net (float[2, 1, 3, 4] x) => (float[a, b, c, d] y) <int64[2] square = {2, 2}> {
      same = Transpose <perm = [0, 1, 2, 3]> (x)
      unit = Transpose <perm = [1, 0, 2, 3]> (same)
      extents = Shape (unit)
      table = Reshape (extents, square)
      pads = Transpose (table)
      y = Transpose <perm = [0, 1, 3, 2]> (unit)
    }""")
    lines = [line for line in manifest_of(net, tmp_path).splitlines() if line[0] != "#"]
    assert lines == ["transpose shape=2x3x4 perm=0,2,1 name=Transpose_5 count=1"]
