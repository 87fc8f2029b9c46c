# Sourced by the other scripts: moves to the repository's root and defines their shared steps.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Installs those of the Debian or Ubuntu packages that are missing, and says which.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here, so these packages or their equivalents must be present: $*"
    return
  fi
  local missing=() as_root=() package
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing with apt-get: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs what the build needs and configures build/. Arguments go to CMake.
configure() {
  install_packages g++ cmake ninja-build llvm-19-dev clang-19 zlib1g-dev libzstd-dev libxbyak-dev \
    libfmt-dev libcli11-dev libxxhash-dev nlohmann-json3-dev libgtest-dev libgmock-dev
  if [[ $conda && ! -d build/onnxruntime/include ]]; then
    conda_environment "$PWD/build/onnxruntime" "$onnxruntime_headers"
  fi
  cmake --preset release "-Donnxruntime_ROOT=$PWD/build/onnxruntime" "$@" >/dev/null
}

conda=$(command -v micromamba mamba conda | head -n 1 || true)

# Makes a folder with these packages from conda-forge.
conda_environment() {
  if [[ ! $conda ]]; then
    echo "$1 comes from conda-forge: install micromamba, mamba or conda." >&2
    return 1
  fi
  "$conda" create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
}

# Debian has no package of them. The provider takes only the functions of 1.23 from them.
onnxruntime_headers='onnxruntime-cpp=1.24=*cpu'

# Makes build/python-env, with what the Python tests and benchmarks import, and sets $python.
python_environment() {
  local folder=$PWD/build/python-env
  python=$folder/bin/python
  local packages=('nanobind==2.15.*' pytest 'torch==2.13.*' 'timm==1.*' 'onnx==1.24.*'
    'onnxruntime==1.32.*' 'transformers==5.17.*' 'jax<0.13' 'llvmlite==0.50.*' 'triton==3.9.*'
    'compressed-tensors==0.21.*')
  if grep -qsxF "${packages[*]}" "$folder/complete"; then return; fi
  echo "Fetching PyTorch and the other Python packages into $folder"
  rm -rf "$folder"
  # PyPI's PyTorch brings several GB of CUDA with it, so conda-forge's is preferred.
  if [[ $conda ]]; then
    conda_environment "$folder" python=3.12 pip numpy 'pytorch-cpu=2.13' 'torchvision=*=cpu*'
  else
    install_packages python3-dev python3-venv
    python3 -m venv "$folder"
  fi
  "$python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
    "${packages[@]}"
  echo "${packages[*]}" >"$folder/complete"
}

has_gpu() {
  [[ $(build/shapejit info) == *$'\n'cuda:0* ]]
}
