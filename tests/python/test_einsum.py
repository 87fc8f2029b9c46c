import numpy as np
import pytest
import torch

import shapejit


@pytest.mark.parametrize(
    ("subscripts", "a", "b"),
    [
        ("abcd,ebfd->afce", (3, 4, 5, 6), (7, 4, 2, 6)),
        ("ij, ekjl -> ekil", (5, 6), (9, 4, 6, 3)),
        ("kj,jA", (4, 5), (5, 3)),
        ("...ij,...jk", (2, 1, 4, 5), (3, 5, 6)),
        ("i...,i...->...", (7, 2, 3), (1, 3)),
        ("iij,jk->ik", (4, 4, 5), (5, 2)),
        ("ij,kl->", (2, 3), (4, 5)),
        ("i,j->ji", (3,), (4,)),
        (",ij->ji", (), (2, 3)),
        ("ij,jk->ik", (3, 0), (0, 4)),
        ("ij,jk->ik", (0, 2), (2, 4)),
    ],
)
def test_it_agrees_with_numpy(subscripts, a, b, random, device):
    a, b = random(*a, dtype=np.float64), random(*b, dtype=np.float64)
    got = shapejit.einsum(subscripts, *(torch.from_numpy(x).to(device) for x in (a, b)))
    np.testing.assert_allclose(
        got.cpu().numpy(), np.einsum(subscripts, a, b), atol=1e-13, strict=True
    )


def test_views_are_read_and_written_in_place(random):
    a, b, out = (
        random(6, 8, 10)[::-1, ::2].T,
        random(6, 4, 9)[..., 1:],
        np.zeros((8, 20), np.float32),
    )
    shapejit.einsum("ijk,kjl->il", a, b, out=out[:, ::2].T)
    np.testing.assert_allclose(out[:, ::2].T, np.einsum("ijk,kjl->il", a, b), atol=1e-5)
    assert not out[:, 1::2].any()


def test_a_traced_call_stays_a_call():
    a, b = torch.randn(3, 4), torch.randn(4, 5)
    trace = torch.fx.experimental.proxy_tensor.make_fx
    traced = trace(lambda a, b: shapejit.einsum("ij,jk->ki", a, b), tracing_mode="fake")(a, b)
    torch.testing.assert_close(traced(2 * a, b), (2 * a @ b).T)


@pytest.mark.parametrize(
    ("subscripts", "words"),
    [
        ("ij,jk,kl", "two operands"),
        ("ij,jk->ik dtype=f64", "two operands"),
        ("ijk,jk", "a: has 2 axes"),
        ("ij,kj", "b: its shape"),
        ("ii,jk", "a: its shape"),
        ("ij,jk->iz", "must be a factor's"),
        ("ij,jk->ii", "appear once"),
        ("...j,jk->k", "the result: has 2 axes"),
    ],
)
def test_bad_subscripts_are_refused(subscripts, words, random):
    with pytest.raises(ValueError, match=words):
        shapejit.einsum(subscripts, random(2, 3), random(3, 4))


def test_types_must_be_equal_floats(random):
    with pytest.raises(TypeError, match="b: expected float32"):
        shapejit.einsum("i,i", random(3), random(3, dtype=np.float64))
    with pytest.raises(ValueError, match="expected a float"):
        shapejit.einsum("i,i", random(3, dtype=np.int8), random(3, dtype=np.int8))
