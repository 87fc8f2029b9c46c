// The parts of DLPack 1.3's ABI that nanobind does not declare.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

namespace shapejit::python::dlpack {

using Tensor = nanobind::dlpack::dltensor;
using Type = nanobind::dlpack::dtype;

enum Code : std::uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kOpaque = 3,
  kBfloat = 4,
  kComplex = 5,
  kBool = 6,
  kE4m3 = 10
};
/// Ours, and never exported: added to the code of a number whose bytes are in the other order.
constexpr std::uint8_t kByteSwapped = 0x80;
enum Device : std::uint8_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13 };

struct Version {
  std::uint32_t major, minor;
};

/// In a capsule named "dltensor_versioned". One named "dltensor" starts with a bare Tensor.
struct Versioned {
  static constexpr std::uint64_t kReadOnly = 1, kCopied = 2;

  Version version;
  void *context, *deleter;
  std::uint64_t flags;
  Tensor tensor;
};

/// A type's __dlpack_c_exchange_api__. Its functions return 0, or else set a Python error.
struct Exchange {
  Version version;
  const Exchange* older;
  void *allocate, *export_owned, *import_owned;
  int (*export_borrowed)(void* object, Tensor* tensor);  // May be null.
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** stream);
};

}  // namespace shapejit::python::dlpack
