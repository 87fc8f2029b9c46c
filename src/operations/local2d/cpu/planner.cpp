// Specializes and runs templates/cpu/local_passes.hpp.
#include <optional>

#include "jit/orc/linker.hpp"
#include "src/targets/cpu/model.hpp"
#include "src/targets/cpu/specialize.hpp"
#include "src/operations/local2d/cpu/blocking.hpp"
#include "src/operations/local2d/planners.hpp"
#include "templates/x86/activation.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::local2d {
namespace {

/// The emitter that convolutions use, so that the template needs no second set of approximations.
x86::CodeBlock emit_activation(Activation act, int64_t floats, x86::Isa isa) {
  x86::Assembler a(isa);
  a.function([&] {
    a.for_parts(floats, a.lanes(), {{a.rdi, a.vector_bytes()}}, [&](int64_t count) {
      const x86::MatrixView row{0, 1, 1, sizeof(float)};
      std::vector sums = x86::load_rows(a, {a.rdi}, row, 1, static_cast<int>(count));
      x86::activate(a, sums.front(), act);
      x86::store_rows(a, std::move(sums), {a.rdi}, row, static_cast<int>(count));
    });
  });
  return a.finish(nullptr);
}

class PatchedPass final : public Executable {
 public:
  PatchedPass(const Blocking& blocking, const Code& code, Activation act, x86::Isa isa, int threads)
      : pass_(blocking.pass),
        items_(blocking.items()),
        scratch_bytes_(4 * blocking.scratch_floats()),
        layer_(blocking.layer),
        object_(blocking.generic != nullptr ? orc::LinkedObject() : orc::link(code.object(0))),
        entry_(blocking.generic != nullptr ? blocking.generic : object_.entry<LocalFunction>()),
        threads_(threads) {
    if (act != Activation::none)
      activation_ =
          emit_activation(act, blocking.layer.block_images * blocking.layer.y.channels, isa);
  }

  Footprint footprint() const override {
    return {.code_bytes = object_.code.size() + (activation_ ? activation_->size() : 0),
            .scratch_bytes = scratch_bytes_,
            .useful_threads = threads_};
  }

  void run(const Call& call) const override {
    const auto floats = [](const std::byte* bytes) {
      return reinterpret_cast<float*>(const_cast<std::byte*>(bytes));
    };
    LocalOperands operands{
        floats(call.x),        floats(call.w),
        floats(call.y),        floats(call.bias),
        floats(call.residual), activation_ ? activation_->function_at<void(float*)>(0) : nullptr};
    if (pass_ == Pass::backward_data) std::swap(operands.x, operands.y);
    if (pass_ == Pass::backward_weights) std::swap(operands.w, operands.y);
    call.team.share(items_, [&](int64_t begin, int64_t end, std::byte* scratch) {
      entry_(&layer_, operands, begin, end, floats(scratch));
    });
  }

 private:
  Pass pass_;
  int64_t items_, scratch_bytes_;
  LocalLayer layer_;
  orc::LinkedObject object_;
  LocalFunction* entry_;
  std::optional<x86::CodeBlock> activation_;
  int threads_;
};

class PatchedPlan final : public Plan {
 public:
  PatchedPlan(const Blocking& blocking, Activation act, x86::Isa isa)
      : blocking_(blocking), act_(act), isa_(isa) {}

  std::string name() const override { return blocking_.name(); }
  double estimated_seconds() const override { return blocking_.cycles() / cpu::kHertz; }
  std::string reason() const override {
    return fmt::format("{} items, each with a patch of {} KB", blocking_.items(),
                       ceil_div(blocking_.layer.patch_floats, 256));
  }
  bool needs_compiler() const override { return blocking_.generic == nullptr; }

  Code compile(const std::string& /*symbol*/, Listings* listings) const override {
    constexpr std::string_view kEntries[] = {"forward", "backward_data", "backward_weights"};
    const std::string entry =
        fmt::format("{}_{}", kEntries[static_cast<int>(blocking_.pass)], blocking_.lanes);
    return {orc::compiler_version(),
            {cpu::specialize(templates::local2d_bitcode(), entry, "bound_layer", blocking_.layer,
                             isa_, listings)}};
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* /*listings*/) const override {
    return std::make_unique<PatchedPass>(blocking_, code, act_, isa_,
                                         useful_threads(estimated_seconds(), blocking_.items()));
  }

 private:
  Blocking blocking_;
  Activation act_;
  x86::Isa isa_;
};

void check_types(const Local2d& layer) {
  require<UnsupportedProblem>(layer.dtype == DType::f32, "dtype",
                              "local2d on the CPU takes only f32, not {}", to_text(layer.dtype));
  require<UnsupportedProblem>(!layer.out_dtype, "out_dtype", "local2d on the CPU gives only f32");
}

}  // namespace

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  check_types(geometry.layer);
  Plans plans;
  for (const Blocking& blocking : candidate_blockings(geometry, isa))
    plans.push_back(std::make_unique<PatchedPlan>(blocking, geometry.layer.act, isa));
  return plans;
}

std::unique_ptr<Plan> generic_plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  check_types(geometry.layer);
  return std::make_unique<PatchedPlan>(generic_blocking(geometry), geometry.layer.act, isa);
}

}  // namespace shapejit::local2d
