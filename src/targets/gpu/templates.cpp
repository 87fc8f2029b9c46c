#include "src/targets/gpu/templates.hpp"

#include "jit/nvrtc/compiler.hpp"
#include "templates/embedded.hpp"

namespace shapejit::gpu {

std::string compile_template(std::string_view name, const std::string& symbol,
                             cuda::Prelude prelude, bool leaves_room, const Architecture& gpu,
                             Listings* listings) {
  const std::string source =
      prelude.flag("kLeavesRoom", leaves_room).including(fmt::format("templates/cuda/{}.cu", name), symbol);
  return cuda::compile(source, templates::cuda_sources(), gpu.sm, listings);
}

std::unique_ptr<cuda::Function> load_template(const Code& code, std::size_t object,
                                              cuda::LaunchShape shape, const Architecture& gpu,
                                              int device) {
  shape.starts_early = gpu.is_hopper_or_later();
  return std::make_unique<cuda::Function>(device, code.object(object), code.compiler,
                                          code.symbol.c_str(), shape);
}

}  // namespace shapejit::gpu
