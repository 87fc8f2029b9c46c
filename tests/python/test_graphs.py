"""Graphs against PyTorch, on the CPU and on cuda."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import shapejit

TOOL = Path(shapejit.__file__).parent / "shapejit"
BLOCK = """
x = input shape=2x16x8x8 strides=1024x1x128x16
w = constant shape=16x16x3x3
statistic = constant shape=16
conv = conv2d x=x w=w pad=1
norm = batch_norm x=conv mean=statistic variance=statistic
y = elementwise epilogue="relu(norm + x)"
output y
"""
SELF_ATTENTION = """
vary 12
words = input shape=2x? dtype=s64
x = gather x=table indices=words
{heads}
mixed = attention q=q k=k v=v causal=1
tokens = permute x=mixed perm=0,2,1,3
joined = reshape x=tokens shape=2x?x32
y = elementwise epilogue="joined + x"
z = normalize x=y
output z
""".format(
    heads="".join(
        f"{n}1 = linear x=x w=w{n}\n{n}2 = reshape x={n}1 shape=2x?x2x16\n"
        f"{n} = permute x={n}2 perm=0,2,1,3\n"
        for n in "qkv"
    )
)


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
def test_a_batch_norm_and_a_residual_need_no_kernel(target):
    graph = shapejit.Graph(BLOCK)
    ((name, line),) = graph.kernels(target)
    assert name == "conv+norm+y"
    assert "bias=1" in line
    assert len(graph.kernels(target, fuse=False)) == 3


def self_attention():
    torch.manual_seed(1)
    weights = {name: torch.randn(32, 32) / 6 for name in ("table", "wq", "wk", "wv")}
    graph = shapejit.Graph()
    for name, values in weights.items():
        graph.constant(name, values)
    return graph.add(SELF_ATTENTION), weights


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
def test_projections_are_merged_and_heads_are_views(target):
    kernels = self_attention()[0].kernels(target)
    assert [name for name, _ in kernels] == ["x", "q1,k1,v1", "mixed", "y", "z"]
    assert all("vary=" in line for _, line in kernels), kernels


def test_one_handle_serves_every_length_without_compiling(device):
    graph, weights = self_attention()
    compiled = graph.compile(device)
    before = shapejit.counters()["compiled"]
    for length in (12, 2, 7, 50, 7, 1):
        if length == 1:  # It has other normal forms, and may compile.
            assert shapejit.counters()["compiled"] == before
        words = torch.randint(32, (2, length))
        x = weights["table"][words]
        heads = [(x @ weights["w" + n].T).view(2, length, 2, 16).transpose(1, 2) for n in "qkv"]
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        expected = functional.layer_norm(mixed.transpose(1, 2).flatten(2) + x, (32,))
        torch.testing.assert_close(compiled(words.to(device)).cpu(), expected, rtol=0, atol=2e-5)


def test_a_constant_sliced_by_the_extent_stays_a_view(random):
    positions = random(64, 8)
    graph = shapejit.Graph("vary 4\nx = input shape=?x8").constant("positions", positions)
    graph.add("p = slice x=positions axis=0 stop=?\ny = elementwise epilogue=x+p\noutput y p")
    assert [name for name, _ in graph.kernels()] == ["y", "copy(positions)"]
    compiled = graph.compile()
    for length in (4, 1, 9, 64):
        x = random(length, 8)
        np.testing.assert_array_equal(compiled(x)[0], x + positions[:length])


def test_fusing_keeps_casts():
    graph = shapejit.Graph("""
        x = input shape=2
        half = elementwise epilogue=x out_dtype=f16
        lost = elementwise epilogue=x-half
        weights = normalize x=x kind=softmax
        is_largest = elementwise epilogue=weights>0.5 out_dtype=u8
        output lost is_largest""")
    lost, is_largest = graph.compile()(np.float32([1e5, 2049]))
    assert lost.tolist() == [-np.inf, 1]
    assert is_largest.tolist() == [1, 0]


def test_the_workspace_is_near_the_most_that_is_alive():
    """As in a U-Net, each level's value waits for the way back up."""
    sizes = [4096, 1024, 3072, 512, 2048]
    graph = shapejit.Graph("u5 = input shape=1x8x8x256\nd0 = resize2d x=u5 size=8x4096")
    for i, size in enumerate(sizes[1:]):
        graph.add(f"d{i + 1} = resize2d x=d{i} size=8x{size}")
    graph.add("u4 = normalize x=d4")
    for i, size in reversed(list(enumerate(sizes[:-1]))):
        graph.add(f"p{i} = resize2d x=u{i + 1} size=8x{size}")
        graph.add(f"u{i} = elementwise epilogue=p{i}+d{i}")
    alive = 64 * 4 * (sum(sizes) + sizes[-1])
    assert alive <= graph.add("output u0").compile().workspace_size <= 1.3 * alive


def test_concatenations_that_grow_share_their_memory(random):
    graph = shapejit.Graph("x = input shape=4x8\nn0 = normalize x=x")
    for i in range(1, 5):
        parts = ",".join(f"n{earlier}" for earlier in range(i))
        graph.add(f"c{i} = concat x={parts} axis=1\ns{i} = slice x=c{i} axis=1 step={i}")
        graph.add(f"n{i} = normalize x=s{i} kind=softmax")
    assert len(graph.add("output n4").kernels()) == 5
    values = [functional.layer_norm(torch.from_numpy(x := random(4, 8)), (8,))]
    for i in range(1, 5):
        values.append(torch.cat(values, 1)[:, ::i].softmax(1))
    np.testing.assert_allclose(graph.compile()(x), values[-1], atol=1e-6)


def test_an_extent_may_have_a_factor_and_an_offset(device):
    compiled = shapejit.Graph("""
        vary 3
        x = input shape=4x2*?+1
        row = input shape=?
        wide = expand x=row shape=4x?
        part = slice x=x axis=1 start=?+1
        square = expand x=row shape=?x?
        weights = normalize x=square kind=softmax
        y = concat x=part,wide axis=1
        output y weights""").compile(device)
    before = shapejit.counters()["compiled"]
    for count in (3, 2, 8, 21):
        x, row = torch.randn(4, 2 * count + 1, device=device), torch.randn(count, device=device)
        y = torch.cat([x[:, count + 1 :], row.expand(4, count)], 1)
        torch.testing.assert_close(compiled(x, row), (y, row.expand(count, count).softmax(1)))
    assert shapejit.counters()["compiled"] <= before + 2


def fused_and_not(graph, device, *inputs):
    return [graph.compile(device, fuse=fuse)(*inputs) for fuse in (True, False)]


@pytest.mark.parametrize(("batch", "side"), [(1, 20), (3, 20), (2, 5)])
def test_squeeze_and_excite_has_no_pass_for_its_gate(batch, side, device):
    graph = shapejit.Graph(f"x = input shape={batch}x24x{side}x{side}")
    for name, shape in {"squeeze": (6, 24), "excite": (24, 6), "project": (8, 24)}.items():
        graph.constant(name, torch.randn(*shape, 1, 1)).constant(
            f"{name}_bias", torch.randn(shape[0])
        )
    graph.add("""
        mean = reduce x=x axes=2,3 kind=mean
        few = conv2d x=mean w=squeeze bias=squeeze_bias
        many = conv2d x=few w=excite bias=excite_bias
        gate = elementwise epilogue=sigmoid(many)
        gated = elementwise epilogue=x*gate
        y = conv2d x=gated w=project bias=project_bias
        output y""")
    assert ("per_sample=1" in graph.kernels()[-1][1]) == (side == 20)
    x = torch.randn(batch, 24, side, side, device=device)
    torch.testing.assert_close(*fused_and_not(graph, device, x), rtol=0, atol=2e-5)


@pytest.mark.parametrize("seed", range(12))
def test_large_images_go_through_light_layers_in_bands(seed):
    torch.manual_seed(seed)
    batch, height = [(1, 1501), (2, 777), (9, 170)][seed % 3]
    size, stride, dilation = (int(torch.randint(1, most, ())) for most in (6, 3, 3))
    pads = ",".join(str(int(torch.randint(size, ()))) for _ in range(4))
    window = f"kernel={size} stride={stride} pad={pads}"
    middle = [
        f"conv2d x=wide w=each groups=32 dilation={dilation} {window.partition(' ')[2]}",
        f"pool2d x=wide kind=mean count_pad={seed // 6} {window}",
    ][seed % 2]
    graph = shapejit.Graph(f"x = input shape={batch}x4x{height}x50")
    for name, shape in {
        "up": (32, 4, 3, 3),
        "each": (32, 1, size, size),
        "down": (4, 32, 1, 1),
    }.items():
        graph.constant(name, torch.randn(shape) / 4)
    graph.constant("by_row", torch.randn(height, 1)).add(f"""
        first = conv2d x=x w=up pad=1 algo=direct
        wide = elementwise epilogue=relu(first)+by_row
        middle = {middle}
        y = conv2d x=middle w=down
        output y""")
    assert len(graph.kernels()) > 6
    assert graph.compile().workspace_size < graph.compile(fuse=False).workspace_size / 2
    x = torch.randn(batch, 4, height, 50)
    torch.testing.assert_close(*fused_and_not(graph, "cpu", x), rtol=0, atol=2e-5)


def test_a_large_batch_goes_through_a_stem_in_parts(device):
    graph = shapejit.Graph("x = input shape=7x3x256x256").constant(
        "w", torch.randn(64, 3, 3, 3) / 4
    )
    graph.add(
        "stem = conv2d x=x w=w pad=1 stride=2\ny = pool2d x=stem kernel=3 stride=2 pad=1\noutput y"
    )
    assert len(graph.kernels("cuda:sm_90")) == 4
    x = torch.randn(7, 3, 256, 256, device=device)
    torch.testing.assert_close(*fused_and_not(graph, device, x), rtol=0, atol=2e-5)


def test_memory_is_reused():
    graph = shapejit.Graph("n0 = input shape=256x1024")
    for i in range(20):
        graph.add(f"n{i + 1} = normalize x=n{i}")
    assert graph.add("output n20").compile().workspace_size <= 1.01 * 2 * 256 * 1024 * 4


def test_a_captured_graph_sees_new_inputs(device):
    if device == "cpu":
        pytest.skip("only CUDA has capture")
    compiled = self_attention()[0].compile(device)
    words = torch.zeros(2, 12, dtype=torch.int64, device=device)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        y = compiled(words)
    words.random_(32)
    captured.replay()
    assert torch.equal(y, compiled(words))


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        ("y = conv2 x=x", "node y.*conv2d"),
        ("y = normalize x=z", "node y.*no earlier node is called"),
        ("y = normalize x=x axis=1", "node y.*no such field"),
        ("X = normalize x=x", "node x.*earlier node has this name"),
        ("y = reshape x=x shape=5x-1", "node y.*does not have the elements"),
        ("y = reshape x=x shape=?x2", "node y.*vary"),
        ("vary 2\ny = reshape x=x shape=?*2x6", "node y.*a form such as"),
        ("y = expand x=x shape=2x4x3", "node y.*does not broadcast"),
        ("y = permute x=x perm=0,0", "node y.*each of the 2 axes"),
        ("y = slice x=x axis=1 start=4 stop=2", "node y.*empty"),
        ("y = matmul a=x b=x", "node y.*rows of 4"),
        ("b = input shape=5\ny = elementwise epilogue=x+b", "node y.*does not broadcast"),
        ("y = conv2d x=x w=x", "node y.*expected 4 axes"),
        ("y=normalize x=x", "blanks around the ="),
        ("y = normalize x=x", "output.*has none"),
        ("w = constant shape=2x6\ny = linear x=x w=w\noutput y", "node w.*no values"),
    ],
)
def test_a_bad_graph_is_refused_with_its_node_and_the_cause(statements, cause):
    with pytest.raises(shapejit.InvalidProblem, match=cause):
        shapejit.Graph("x = input shape=4x6").add(statements).compile()


def test_a_call_checks_its_arrays_and_copies_other_strides(random):
    compiled = shapejit.Graph(
        "x = input shape=4x6\ny = elementwise epilogue=2*x\noutput y"
    ).compile()
    x = random(6, 4).T
    np.testing.assert_array_equal(compiled(x), 2 * x)
    with pytest.raises(ValueError, match=r"x: expected shape \(4, 6\)"):
        compiled(x.T)
    with pytest.raises(TypeError, match="x: expected float32"):
        compiled(x.astype(np.float64))
    with pytest.raises(TypeError, match="inputs: expected x, got 2"):
        compiled(x, x)


def test_the_tool_reads_a_graph_as_people_save_it(tmp_path):
    path = tmp_path / "block.graph"
    path.write_text("\ufeff# A block\n" + BLOCK.replace("conv2d", "Conv2D"), newline="\r\n")

    def tool(command):
        arguments = [TOOL, command, path] + ([] if command == "explain" else ["--cache", tmp_path])
        return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout

    assert re.search(r"conv\+norm\+y +conv2d x=2x16x8x8", tool("explain"))
    assert "conv+norm+y" in tool("bench")
    tool("prewarm")


def test_a_manifest_from_a_pipe_serves_every_target_as_a_graph_does(tmp_path):
    path = tmp_path / "block.graph"
    path.write_text(BLOCK)
    targets = ["--target", "cpu:avx2", "--target", "cpu:avx512"]
    command = [TOOL, "prewarm", "/dev/stdin", path, *targets, "--cache", tmp_path / "kernels"]
    done = subprocess.run(command, input="gemm m=4 n=4 k=4", capture_output=True, text=True)
    assert "4 kernels" in done.stdout + done.stderr


def operations_of(graph):
    return [str(line).split()[0] for _, line in graph.kernels()]


def test_a_layer_normalization_that_is_written_out_is_one_kernel(device):
    graph = shapejit.Graph("""
        x = input shape=5x48
        mean = reduce x=x kind=mean
        d = elementwise epilogue=x-mean
        squares = elementwise epilogue=d*d
        variance = reduce x=squares kind=mean
        y = elementwise epilogue="d / sqrt(variance + 1e-5)"
        output y""")
    assert operations_of(graph) == ["normalize"]
    x = torch.randn(5, 48, device=device) + 9
    torch.testing.assert_close(graph.compile(device)(x), functional.layer_norm(x, (48,)))


@pytest.mark.parametrize("guard", ["p", '"where(is_nan, 0, p)"', '"where(is_hidden, 0, p)"'])
@pytest.mark.parametrize("batch", [(3,), (2, 3)])
def test_attention_that_is_written_out_keeps_what_hidden_rows_give(batch, guard, device):
    heads = "x".join(map(str, batch))
    graph = shapejit.Graph(f"""
        q = input shape={heads}x5x16
        keys = input shape={heads}x16x7
        v = input shape={heads}x7x16
        mask = input shape=5x7
        small = elementwise epilogue=q*0.5
        scores = matmul a=small b=keys
        masked = elementwise epilogue="mask + scores / 3"
        p = normalize x=masked kind=softmax
        is_nan = elementwise epilogue=p!=p out_dtype=u8
        most = reduce x=mask kind=max
        is_hidden = elementwise epilogue=most==-inf out_dtype=u8
        weights = elementwise epilogue={guard}
        y = matmul a=weights b=v
        output y""")
    assert "attention" in operations_of(graph) and "gemm" not in operations_of(graph)
    q, keys, v = (torch.randn(*batch, *size, device=device) for size in [(5, 16), (16, 7), (7, 16)])
    mask = torch.randn(5, 7, device=device)
    mask[1], mask[2, 3:], mask[3] = -torch.inf, -torch.inf, torch.finfo().min
    p = (q @ keys / 6 + mask).softmax(-1)
    expected = (p if guard == "p" else p.nan_to_num()) @ v
    torch.testing.assert_close(graph.compile(device)(q, keys, v, mask), expected, equal_nan=True)


def test_layers_of_8_bits(random, device):
    x, filters, w = (
        random(2, 6, 5, 7, dtype=np.uint8),
        random(8, 6, 3, 3, dtype=np.int8),
        random(4, 7, dtype=np.int8),
    )
    scales = np.float32(2.0 ** -np.arange(7, 15))
    graph = shapejit.Graph("x = input shape=2x6x5x7 dtype=u8")
    for name, values in {"filters": filters, "w": w, "scales": scales, "four": scales[:4]}.items():
        graph.constant(name, values)
    graph.add("""
        sums = conv2d x=x w=filters pad=1 w_scale=scales x_zero=100
        narrow = elementwise epilogue=sums*0.25+1 out_dtype=s8
        y = linear x=narrow w=w w_scale=four x_zero=-3
        output y""")
    assert graph.kernels()[0][0] == "sums+narrow"
    sums = functional.conv2d(
        torch.tensor(x).double() - 100, torch.tensor(filters).double(), padding=1
    )
    narrow = (sums.numpy() * scales[:, None, None] / 4 + 1).round().clip(-128, 127)
    y = graph.compile(device)(torch.tensor(x, device=device))
    np.testing.assert_array_equal(y.cpu(), (narrow + 3) @ w.T * scales[:4])
    with pytest.raises(shapejit.InvalidProblem, match="x_zero: must be a value of x's type"):
        graph.add("wrong = linear x=narrow w=w w_scale=four x_zero=200")
    with pytest.raises(shapejit.InvalidProblem, match="w_scale: is not for an x of f32"):
        graph.add("wrong = linear x=sums w=w w_scale=four")
