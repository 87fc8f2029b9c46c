#pragma once

#include "jit/nvrtc/function.hpp"
#include "shapejit/cuda_template.hpp"
#include "src/runtime/code_store.hpp"
#include "src/runtime/loaded_kernel.hpp"

namespace shapejit {

/// Its line is "template entry=NAME source=DIGEST".
struct TemplateRequest : Subject {
  /// Throws InvalidArgument.
  TemplateRequest(const CudaTemplate& given, const Target& target);

  std::string entry;
  std::string text;  ///< The constants, and then the source.
  int shared_bytes;
};

struct LoadedTemplate : Resident {
  using Pointer = std::shared_ptr<const LoadedTemplate>;

  /// From disk, or else compiled and stored.
  static Pointer build(const TemplateRequest& request, const CodeStore& store, Reporter& reporter,
                       Origin& origin);
  static Origin prewarm(const TemplateRequest& request, const CodeStore& store, Reporter& reporter);
  static CudaKernel handle(Pointer loaded, Origin origin) { return {std::move(loaded), origin}; }

  LoadedTemplate(const TemplateRequest& request, const cache::Entry& entry);

  Machine machine;
  std::vector<std::size_t> parameter_sizes;
  std::optional<cuda::Function> function;  ///< Empty if the machine is absent.
};

}  // namespace shapejit
