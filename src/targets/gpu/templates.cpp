#include "src/targets/gpu/templates.hpp"

#include "jit/nvrtc/compiler.hpp"
#include "templates/embedded.hpp"

namespace shapejit::gpu {

void Launcher::launch(const void* operands, std::array<const void*, 2> mapped, void* stream) const {
  // For a kernel that declares a map and does not use it.
  alignas(64) static constexpr std::array<std::byte, 128> kNoMap{};
  std::array<cuda::Function::Argument, 4> arguments{{{operands}}};
  std::size_t count = 1;
  if (!given_words.empty()) arguments[count++] = {given_words.data()};
  for (std::size_t i = 0; i < maps.size(); ++i) {
    const auto& map = maps[i];
    arguments[count++] =
        map ? cuda::Function::Argument{mapped[i], &*map} : cuda::Function::Argument{&kNoMap};
  }
  function.launch(std::span(arguments).first(count), stream);
}

std::string compile_template(std::string_view name, const std::string& symbol,
                             cuda::Prelude prelude, bool leaves_room, const Architecture& gpu,
                             Listings* listings, std::string_view postlude) {
  const std::string source = prelude.fixed_bool("kLeavesRoom", leaves_room)
                                 .including(fmt::format("templates/cuda/{}.cu", name), symbol)
                                 .append(postlude);
  return cuda::compile(source, templates::cuda_sources(), gpu.sm, listings);
}

cuda::Function load_template(const Code& code, std::size_t object, cuda::LaunchShape shape,
                             const Architecture& gpu, int device) {
  shape.starts_early = gpu.is_hopper_or_later();
  return {device, code.object(object), code.compiler, code.symbol.c_str(), shape};
}

void queue_packing(const cuda::Function& kernel,
                   std::span<const cuda::Function::Argument> arguments, std::byte*& packed,
                   void* stream) {
  kernel.launch(arguments, stream);
  // The next kernel may fetch packed weights before the one ahead of it has ended. So that one is a
  // block with nothing to do, which starts only when these are complete.
  packed = nullptr;
  cuda::Function(kernel, {1, 32, 0}).launch(arguments, stream);
}

}  // namespace shapejit::gpu
