"""Times einsum in f64 on one thread, against NumPy's with optimize=True.

Set OPENBLAS_NUM_THREADS=1 and OMP_NUM_THREADS=1, for NumPy's BLAS.
"""

import statistics
from functools import partial

import numpy as np

import shapejit
from stopwatch import median_seconds

# Occupied orbitals are i to n, and virtual ones a to f.
ORBITALS = dict.fromkeys("ijklmn", 12) | dict.fromkeys("abcdef", 48)
COUPLED_CLUSTER = """
    ijef,abef->ijab mnab,mnij->ijab imae,mbej->ijab imae,mnef->ianf ijae,be->ijab imab,mj->ijab
    mf,mafe->ae mnaf,mnef->ae imef,maef->ia ie,abej->ijab ma,mbij->ijab inef,mnef->mi
"""
# Elements are e, and the others count the points along an axis.
SPECTRAL = "il,eljk->eijk jl,eilk->eijk kl,eijl->eijk eil,eljk->eijk eijkl,eijl->eijk"
POINTS = (6, 8, 12)


def ratio_for(subscripts: str, extents: dict[str, int]) -> float:
    generator = np.random.default_rng(1)
    shapes = ([extents[letter] for letter in own] for own in subscripts.split("->")[0].split(","))
    a, b = map(generator.standard_normal, shapes)
    runs = [
        partial(shapejit.einsum, subscripts, a, b),
        partial(np.einsum, subscripts, a, b, optimize=True),
    ]
    np.testing.assert_allclose(runs[0](), runs[1](), atol=1e-9)
    ours, theirs = median_seconds(runs, 7)
    print(
        f"{subscripts:<20}{a.shape!s:<24}{ours * 1e3:9.3f} ms; NumPy {theirs * 1e3:.3f}", flush=True
    )
    return theirs / ours


def main() -> None:
    shapejit.configure(threads=1)
    lists = {
        "coupled cluster": [ratio_for(own, ORBITALS) for own in COUPLED_CLUSTER.split()],
        "spectral elements": [
            ratio_for(own, dict.fromkeys("ijkl", points) | {"e": 300_000 // points**3})
            for own in SPECTRAL.split()
            for points in POINTS
        ],
    }
    for name, ratios in lists.items():
        print(f"{name}: {statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})")


if __name__ == "__main__":
    main()
