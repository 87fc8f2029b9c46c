#!/usr/bin/env bash
# Uses the wheel in dist/ as its users would: on an old distribution with nothing else installed, and
# beside each kind of PyTorch. It needs root, for debootstrap, and fetches several GB.
source "$(dirname "$0")/../scripts/common.sh"
set -x
wheel=$(realpath dist/shapejit-*.whl)
(($(stat --format %s "$wheel") < 25000000))
work=$PWD/build/wheel-test
export SHAPEJIT_CACHE_DIR=/tmp/shapejit-wheel-test PIP_ROOT_USER_ACTION=ignore
unset PYTHONPATH

install() {
  "$1" -m pip install --quiet --disable-pip-version-check "${@:2}"
  "$1" -m pip install --quiet --disable-pip-version-check --force-reinstall --no-deps "$wheel"
}

# Debian 11 has glibc 2.31, and here no compiler, LLVM, libfmt or OpenMP.
root=$work/debian-11
install_packages debootstrap
[[ -d $root ]] || debootstrap --variant=minbase bullseye "$root" >/dev/null
[[ -d $root/python ]] || conda_environment "$root/python" python=3.13 pip
install "$root/python/bin/python" "${wheel}[cuda,onnxruntime]" pytest 'onnxruntime==1.23.*'
rm -f "$root"/python/lib/lib{gomp,stdc++}.so*
cp -rT tests/python "$root/tests"
unshare --mount chroot "$root" bash -ex <<'END'
mount -t proc proc /proc
mount -t devtmpfs dev /dev
cd /tests
/python/bin/python -m shapejit verify --problems 200
/python/bin/python -m shapejit prewarm 'gemm m=64 n=64 k=64 dtype=f16' --target cuda:sm_90
/python/bin/python -m pytest -q test_provider.py test_provider_int8.py test_matmul.py
END

python_environment
[[ -d $work/conda ]] || "$python" -m venv --system-site-packages "$work/conda"
[[ -d $work/pip ]] || "$python" -m venv "$work/pip"
for kind in conda pip; do
  install "$work/$kind/bin/python" "${wheel}[torch]" pytest
  "$work/$kind/bin/python" -m pytest -q tests/python/test_libraries.py tests/python/test_backend.py
done
