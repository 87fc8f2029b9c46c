// A template's entry has two objects, the cubin and the text that it was compiled from. In the
// place of a plan it has the sizes of the kernel's parameters.
#include "src/runtime/user_template.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "jit/cache/hash.hpp"
#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/parameters.hpp"
#include "jit/stopwatch.hpp"
#include "src/core/checks.hpp"
#include "src/targets/gpu/templates.hpp"

namespace shapejit {
namespace {

void check_identifier(std::string_view field, std::string_view name) {
  constexpr std::string_view kLetters =
      "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  require<InvalidArgument>(!name.empty() && kLetters.find(name[0]) >= 10 &&
                               name.find_first_not_of(kLetters) == std::string_view::npos,
                           field, "{} is not an identifier", in_quotes(name));
}

template <class T>
std::string declaration(const std::string& name, T value) {
  check_identifier("constants", name);
  if constexpr (std::is_floating_point_v<T>) {
    require<InvalidArgument>(std::isfinite(value), "constants", "{} must be finite", name);
    return fmt::format("constexpr {} {} = {:a};\n", sizeof(T) == 4 ? "float" : "double", name,
                       double{value});
  } else if constexpr (std::is_same_v<T, bool>) {
    return fmt::format("constexpr bool {} = {};\n", name, value);
  } else {
    // The least integer has no decimal literal.
    return fmt::format("constexpr long long {} = static_cast<long long>({:#x}ULL);\n", name,
                       static_cast<std::uint64_t>(value));
  }
}

std::optional<cache::Entry> stored(const TemplateRequest& request, const CodeStore& store) {
  auto entry = store.find(request, cache::Kind::planned);
  const bool is_its = entry && entry->objects.size() == 2 && entry->objects[1] == request.text;
  return is_its ? std::move(entry) : std::nullopt;
}

cache::Entry compiled(const TemplateRequest& request, Reporter& reporter) {
  const Stopwatch watch;
  try {
    Listings stages;
    const std::string cubin = cuda::compile(request.text, {}, request.machine.sm(), &stages);
    const std::string& ptx = std::ranges::find(stages, "kernel.ptx", &Listing::file_name)->content;
    const auto sizes = cuda::parameter_sizes(ptx, request.entry);
    if (!sizes) {
      throw CompileError(
          "entry",
          fmt::format("the source has no extern \"C\" __global__ function {}", request.entry));
    }
    cache::Entry entry{};
    entry.plan = fmt::format("{}", fmt::join(*sizes, " "));
    entry.compiler = cuda::compiler_version();
    entry.objects = {cubin, request.text};
    reporter.report(Event::Kind::compiled, request, watch.seconds());
    return entry;
  } catch (const Error& error) {
    reporter.report(Event::Kind::failed, request, watch.seconds(), error.what());
    throw;
  }
}

}  // namespace

TemplateRequest::TemplateRequest(const CudaTemplate& given, const Target& target)
    : Subject{Machine(target), {}}, entry(given.entry), shared_bytes(given.shared_bytes) {
  require<InvalidArgument>(target.is_cuda(), "target", "a CUDA template needs a CUDA target");
  require<InvalidArgument>(shared_bytes >= 0, "shared_bytes", "must not be negative");
  require<InvalidArgument>(given.source.find('\0') == std::string::npos, "source",
                           "holds a null character");
  check_identifier("entry", entry);
  for (const auto& [name, constant] : given.constants)
    text += std::visit([&](auto value) { return declaration(name, value); }, constant);
  // So that the compiler's log counts the user's lines.
  if (!text.empty()) text += "#line 1\n";
  text += std::string_view(given.source).substr(given.source.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  line = fmt::format("template entry={} source={}", entry, cache::digest(text));
}

LoadedTemplate::LoadedTemplate(const TemplateRequest& request, const cache::Entry& entry)
    : Resident{sizeof(*this) + gpu::loaded_bytes(entry.objects[0]) + request.text.size()},
      machine(request.machine) {
  std::istringstream sizes(entry.plan);
  for (std::size_t size = 0; sizes >> size;) parameter_sizes.push_back(size);
  if (machine.absence.empty()) {
    function.emplace(machine.device, entry.objects[0], entry.compiler, request.entry.c_str(),
                     cuda::LaunchShape{0, 0, request.shared_bytes});
  }
}

LoadedTemplate::Pointer LoadedTemplate::build(const TemplateRequest& request,
                                              const CodeStore& store, Reporter& reporter,
                                              Origin& origin) {
  const Stopwatch watch;
  if (const auto entry = stored(request, store)) {
    const auto load = [&] { return std::make_shared<LoadedTemplate>(request, *entry); };
    if (const auto loaded = store.try_loading(request, {}, watch, load)) {
      origin = Origin::disk;
      return *loaded;
    }
  }
  store.miss(request);
  const cache::Entry entry = compiled(request, reporter);
  store.try_storing(request, cache::Kind::planned, entry.plan, {entry.compiler, entry.objects});
  origin = Origin::compiled;
  return std::make_shared<LoadedTemplate>(request, entry);
}

Origin LoadedTemplate::prewarm(const TemplateRequest& request, const CodeStore& store,
                               Reporter& reporter) {
  if (stored(request, store)) return Origin::disk;
  const cache::Entry entry = compiled(request, reporter);
  store.store(request, cache::Kind::planned, entry.plan, {entry.compiler, entry.objects});
  return Origin::compiled;
}

void CudaKernel::launch(const LaunchOptions& options, const void* const* arguments,
                        std::initializer_list<std::size_t> sizes) const {
  require<InvalidArgument>(std::ranges::equal(sizes, loaded_->parameter_sizes), "arguments",
                           "the kernel's parameters have ({}) bytes, and these have ({})",
                           fmt::join(loaded_->parameter_sizes, ", "), fmt::join(sizes, ", "));
  loaded_->machine.check_present();
  const auto& [grid, block, stream] = options;
  if (const auto& function = loaded_->function)
    function->launch({grid.x, grid.y, grid.z}, {block.x, block.y, block.z},
                     const_cast<void**>(arguments), stream);
}

}  // namespace shapejit
