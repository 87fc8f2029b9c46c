// Specializes and runs templates/cpu/local_passes.hpp.
#include <optional>

#include "jit/orc/linker.hpp"
#include "src/operations/local2d/cpu/blocking.hpp"
#include "src/operations/local2d/planners.hpp"
#include "src/targets/cpu/finisher.hpp"
#include "src/targets/cpu/model.hpp"
#include "src/targets/cpu/partition.hpp"
#include "src/targets/cpu/specialize.hpp"
#include "templates/x86/evaluate.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::local2d {
namespace {

/// By the emitter that convolutions use, so that the template needs no second set of functions.
void emit_activation(x86::Assembler& a, Activation act, int64_t floats) {
  a.function([&] {
    a.for_parts(floats, a.lanes(), {{a.rdi, a.vector_bytes()}}, [&](int64_t count) {
      const x86::MatrixView row{0, 1, 1, sizeof(float)};
      std::vector sums = x86::load_rows(a, {a.rdi}, row, 1, static_cast<int>(count));
      sums.front() = x86::activate(a, function_of(act), std::move(sums.front()));
      x86::store_rows(a, std::move(sums), {a.rdi}, row, static_cast<int>(count));
    });
  });
}

class PatchedPass final : public Executable {
 public:
  PatchedPass(const PatchBlocking& blocking, const Code& code, const Geometry& geometry,
              x86::Isa isa, int threads)
      : pass_(blocking.pass),
        items_(blocking.items()),
        scratch_bytes_(4 * blocking.scratch_floats()),
        layer_(blocking.layer),
        object_(blocking.generic != nullptr ? orc::LinkedObject() : orc::link(code.object(0))),
        entry_(blocking.generic != nullptr ? blocking.generic : object_.entry<LocalFunction>()),
        threads_(threads) {
    const Local2d& op = geometry.layer;
    if (!geometry.formula && op.act == Activation::none) return;
    x86::Assembler a(isa);
    const int64_t per_position = layer_.block_images * layer_.y.channels;
    if (geometry.formula) {
      finisher_.emplace(geometry.formula, geometry.y,
                        x86::Epilogue{.residual = op.residual, .act = function_of(op.act)},
                        cpu::Finisher::Sums{{.row_stride = per_position}});
      const cpu::Partition positions{layer_.y.width, layer_.tile_w};
      for (int kind = 0; kind < positions.kinds(); ++kind)
        finisher_->emit(a, {{}, 1, positions.size_of_kind(kind), layer_.y.channels});
    } else {
      emit_activation(a, op.act, per_position);
    }
    emitted_ = a.finish(nullptr);
  }

  Footprint footprint() const override {
    return {.code_bytes = object_.code.size() + (emitted_ ? emitted_->size() : 0),
            .scratch_bytes = scratch_bytes_,
            .useful_threads = threads_};
  }

  void run(const Call& call) const override {
    const auto floats = [](const std::byte* bytes) {
      return reinterpret_cast<float*>(const_cast<std::byte*>(bytes));
    };
    const Running running{*this, call};
    LocalOperands operands{
        floats(call.x()),
        floats(call.w()),
        floats(call.y()),
        floats(call.bias()),
        floats(call.residual()),
        emitted_ && !finisher_ ? emitted_->function_at<void(float*)>(0) : nullptr,
        finisher_ ? finish : nullptr,
        &running};
    if (pass_ == Pass::backward_data) std::swap(operands.x, operands.y);
    if (pass_ == Pass::backward_weights) std::swap(operands.w, operands.y);
    call.team.share(items_, [&](int64_t begin, int64_t end, std::byte* scratch) {
      entry_(&layer_, operands, begin, end, floats(scratch));
    });
  }

 private:
  struct Running {
    const PatchedPass& pass;
    const Call& call;
  };

  static void finish(const void* context, const float* sums, const LocalRun& run) {
    const auto& [pass, call] = *static_cast<const Running*>(context);
    if (!pass.finisher_ || !pass.emitted_) return;
    pass.finisher_->run(*pass.emitted_, call,
                        {{run.image, run.first_channel, run.row, run.first_column},
                         1,
                         run.positions,
                         pass.layer_.y.channels},
                        sums);
  }

  Pass pass_;
  int64_t items_, scratch_bytes_;
  LocalLayer layer_;
  orc::LinkedObject object_;
  LocalFunction* entry_;
  std::optional<cpu::Finisher> finisher_;
  std::optional<x86::CodeBlock> emitted_;  // The finisher's code, or else the activation's.
  int threads_;
};

class PatchedPlan final : public Plan {
 public:
  PatchedPlan(const PatchBlocking& blocking, const Geometry& geometry, x86::Isa isa)
      : blocking_(blocking), geometry_(geometry), isa_(isa) {}

  std::string algorithm() const override { return "patched"; }
  std::string parameters() const override { return blocking_.parameters(); }
  bool is_generic() const override { return blocking_.generic != nullptr; }
  double estimated_seconds() const override { return blocking_.cycles() / cpu::kHertz; }
  std::string reason() const override {
    return fmt::format("{} items, each with a patch of {} KB", blocking_.items(),
                       ceil_div(blocking_.layer.patch_floats, 256));
  }
  bool needs_compiler() const override { return !is_generic(); }

  Code compile(const std::string& /*symbol*/, Listings* listings) const override {
    constexpr std::string_view kEntries[] = {"forward", "backward_data", "backward_weights"};
    const std::string entry =
        fmt::format("{}_{}", kEntries[static_cast<int>(blocking_.pass)], blocking_.lanes);
    return {orc::compiler_version(),
            {cpu::specialize(templates::local2d_bitcode(), entry, "bound_layer", blocking_.layer,
                             isa_, listings)}};
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* /*listings*/) const override {
    return std::make_unique<PatchedPass>(blocking_, code, geometry_, isa_,
                                         useful_threads(estimated_seconds(), blocking_.items()));
  }

 private:
  PatchBlocking blocking_;
  Geometry geometry_;
  x86::Isa isa_;
};

void check_types(const Geometry& geometry) {
  const Local2d& layer = geometry.layer;
  require<UnsupportedProblem>(layer.dtype == DType::f32, "dtype",
                              "local2d on the CPU takes only f32, not {}", to_text(layer.dtype));
  require<UnsupportedProblem>(!layer.out_dtype, "out_dtype", "local2d on the CPU gives only f32");
  cpu::Finisher::check_supported(geometry.formula.get(), layer.dtype);
}

}  // namespace

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  check_types(geometry);
  Plans plans;
  for (const PatchBlocking& blocking : candidate_blockings(geometry, isa))
    plans.push_back(std::make_unique<PatchedPlan>(blocking, geometry, isa));
  return plans;
}

std::unique_ptr<Plan> generic_plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  check_types(geometry);
  return std::make_unique<PatchedPlan>(generic_blocking(geometry), geometry, isa);
}

}  // namespace shapejit::local2d
