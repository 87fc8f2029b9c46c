"""Holds the manual to the product: its fenced code runs, and its support table is true."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import torch
from provider_support import HAS_PROVIDER

import shapejit

ROOT = Path(__file__).parents[2]
PACKAGE = Path(shapejit.__file__).parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# What a fragment of C++ may take for granted.
FRAGMENT = """
#include <shapejit/shapejit.hpp>
void fragment(const shapejit::Runtime& jit, const shapejit::Problem& problem, const float* weights,
              shapejit::Packed packed, const char* text, float* pointer, void* stream) {
%s
}"""
MODEL = """
<ir_version: 9, opset_import: ["" : 20]>
net (float[batch, 8] x) => (float[batch, batch] y) { y = Gemm<transB = 1>(x, x) }"""
CONVOLUTIONS = {
    form.format(rank): f"x=1x8{'x4' * rank} k=8 kernel=3"
    for form in (
        "conv{}d",
        "conv_transpose{}d",
        "conv{}d_backward_data",
        "conv{}d_backward_weights",
    )
    for rank in (1, 2, 3)
}
PROBLEMS = {
    **CONVOLUTIONS,
    "gemm": "m=4 n=4 k=4",
    "linear": "m=4 n=4 k=16 out_dtype=f32",
    "einsum": "indices=ij,jk->ik a=4x4 b=4x4",
    "transpose": "shape=4x4",
    "local2d": "x=1x8x4x4 k=8 kernel=3",
    "local2d_backward_data": "x=1x8x4x4 k=8 kernel=3",
    "local2d_backward_weights": "x=1x8x4x4 k=8 kernel=3",
    "elementwise": "shape=4",
    "reduce": "shape=4",
    "normalize": "shape=4",
    "pool2d": "x=1x8x4x4 kernel=2",
    "resize2d": "x=1x8x4x4 size=8",
    "gather": "shape=4 rows=4 width=4",
    "attention": "queries=4 width=16",
}
TYPES = ["f64", "f32", "f16", "bf16", "s8", "u8", "s32", "c128", "s64", "e4m3"]
LAYOUTS = ["nchw", "nhwc", "nchw4", "nchw8"]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def for_each_page_with(language):
    found = {page.name: [b for kind, b in blocks(page) if kind == language] for page in PAGES}
    cases = [pytest.param(code, id=name) for name, code in found.items() if code]
    assert cases, language
    return pytest.mark.parametrize("code", cases)


def tool(*arguments):
    return subprocess.run([PACKAGE / "shapejit", *arguments], capture_output=True, text=True)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHAPEJIT_CACHE_DIR", str(cache))
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")


@pytest.fixture
def nvrtc():
    if not re.search(r"NVRTC \d", tool("info").stdout):
        pytest.skip("there is no NVRTC here")


def test_every_block_is_in_a_language_that_is_checked():
    used = {language for page in PAGES for language, _ in blocks(page)}
    assert used == {"cpp", "python", "sh", "manifest"}


@for_each_page_with("cpp")
def test_programs_run_and_fragments_compile(code):
    compiler = ["c++", "-std=c++17", "-Wall", "-Werror", f"-I{ROOT}/include", "block.cpp"]
    for block in code:
        if "int main()" in block:
            Path("block.cpp").write_text(block)
            library = next(PACKAGE.glob("libshapejit.so*"))
            subprocess.run([*compiler, library, f"-Wl,-rpath,{PACKAGE}"], check=True)
            subprocess.run(["./a.out"], check=True)
        else:
            Path("block.cpp").write_text(FRAGMENT % block)
            subprocess.run([*compiler, "-fsyntax-only"], check=True)


@for_each_page_with("python")
def test_python_runs(code):
    if "onnx.session" in "".join(code) and not HAS_PROVIDER:
        pytest.skip("this build has no provider")
    exec("".join(code), {})


@for_each_page_with("manifest")
def test_manifests_prewarm(code, nvrtc):
    Path("shapes.txt").write_text("".join(code))
    result = tool("prewarm", "shapes.txt", "--target", "cuda:sm_90")
    assert result.returncode == 0, result.stderr


@for_each_page_with("sh")
def test_commands_succeed(code, nvrtc, monkeypatch):
    folders = [str(PACKAGE), str(Path(sys.executable).parent), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.setenv("I", "0")
    Path("service").write_text("#!/bin/sh\nshapejit bench 'gemm m=8 n=8 k=8'\n")
    Path("service").chmod(0o755)
    for command in "".join(code).splitlines():
        if "--bench" in command and not HAS_PROVIDER:
            continue
        if "--target cuda " not in command or torch.cuda.is_available():
            subprocess.run(command, shell=True, check=True)


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for name, anchor in re.findall(r"[^\[]\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / (name or page.name)).read_text()
            headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]
            assert anchor in ["", *anchors], page


@pytest.mark.parametrize("target", ["cpu:avx2", "cpu:avx512", "cuda:sm_80", "cuda:sm_90"])
def test_the_support_table_has_exactly_what_has_a_kernel(target):
    section = (ROOT / "docs/operations.md").read_text().split("## What has a kernel")[1]
    listed = set()
    for row in re.findall(r"^\| `.*", section.split("\n## ")[0], re.MULTILINE):
        operations, targets, types, layouts = (re.findall(r"\w+", c) for c in row.split("|")[1:-1])
        if target.split(":")[0].upper() in targets:
            listed.update(itertools.product(operations, types, layouts or [None]))
    if target == "cuda:sm_80":
        listed.remove(("linear", "e4m3", None))

    def has_kernel(operation, dtype, layout):
        line = f"{operation} {PROBLEMS[operation]} dtype={dtype}"
        line += f" layout={layout}" if layout else ""
        result = tool("explain", line, "--target", target)
        assert result.returncode == 0 or re.search("dtype|layout", result.stderr), result.stderr
        return result.returncode == 0

    cases = [
        (operation, dtype, layout)
        for operation, dtype in itertools.product(PROBLEMS, TYPES)
        for layout in (LAYOUTS if operation in (*CONVOLUTIONS, "pool2d", "resize2d") else [None])
    ]
    assert {case for case in cases if has_kernel(*case)} == listed
