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
  cmake --preset release "$@" >/dev/null
}

has_gpu() {
  [[ $(build/shapejit info) == *$'\n'cuda:0* ]]
}
