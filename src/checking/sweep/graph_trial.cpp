#include "src/checking/sweep/graph_trial.hpp"

#include <ranges>

#include "src/checking/verify/memory.hpp"
#include "src/core/tensors.hpp"
#include "src/core/values.hpp"

namespace shapejit::sweep {
namespace {

using verify::Coordinates, verify::Guard, verify::Memory, verify::Shape, verify::Tensor;

/// An output may be off by so many times the largest error of the rounded evaluation.
constexpr double kMargin = 8;

/// In f32, Winograd's error is far above the type's.
double roundoff_of(DType dtype) {
  return dtype == DType::f32 ? 2e-5 : std::ldexp(1, -type_of(dtype).fraction_bits() - 1);
}

Shape laid_out(Extents extents, const Extents& order, int64_t length) {
  std::ranges::replace(extents, GraphTrial::kLength, length);
  Shape shape{extents, extents};
  for (int64_t span = 1; const int64_t axis : order | std::views::reverse)
    shape.strides[axis] = std::exchange(span, span * extents[axis]);
  return shape;
}

Memory placed(const Tensor& tensor, const Target& target, Guard guard) {
  const Memory memory(target, tensor.bytes.size(), guard, 0,
                      target.is_cuda() ? 16 : tensor.element_bytes());
  memory.write(tensor.bytes);
  return memory;
}

}  // namespace

GraphTrial::GraphTrial(DType dtype, Extents lengths, bool fuses, std::uint64_t seed)
    : dtype_(dtype), varies_(!lengths.empty()), fuses_(fuses), seed_(seed) {
  if (varies_) graph_.add(fmt::format("vary {}", lengths.front()));
  if (!varies_) lengths = {0};
  for (const int64_t length : lengths)
    cases_.push_back({length, Evaluation(0), Evaluation(roundoff_of(dtype))});
}

GraphTrial::Name GraphTrial::next_name() {
  return fmt::format("n{}", nodes_++);
}

GraphTrial::Name GraphTrial::input(const Extents& shape, const Extents& order) {
  const Name name = next_name();
  std::vector<std::string> extents;
  for (const int64_t extent : shape) extents.push_back(extent < 0 ? "?" : std::to_string(extent));
  // Strides cannot follow a run-time extent.
  const bool is_dense = std::ranges::count(shape, kLength) > 0;
  graph_.add(
      fmt::format("{} = input shape={} dtype={}{}", name, fmt::join(extents, "x"), to_text(dtype_),
                  is_dense ? "" : " strides=" + shape_text(laid_out(shape, order, 0).strides)));
  for (Case& own : cases_) {
    Shape view = laid_out(shape, order, own.length);
    if (is_dense) view = Shape::dense(view.extents);
    own.inputs.push_back(Tensor::random(view, dtype_, seed_ + nodes_, verify::Values::both_signs));
    own.exact.define(name, Array::of(own.inputs.back(), view));
    own.rounded.define(name, own.exact[name]);
  }
  return name;
}

GraphTrial::Name GraphTrial::constant(const Extents& shape, double least, double most) {
  const Name name = next_name();
  const Shape dense = Shape::dense(shape);
  const Tensor values =
      Tensor::drawn(dense, dtype_, seed_ + nodes_, [&](std::uint64_t bits, int64_t /*offset*/) {
        return std::lerp(least, most, static_cast<double>(bits) * 0x1p-64);
      });
  graph_.constant(name, shape, dtype_, values.bytes.data());
  for (Case& own : cases_) {
    own.exact.define(name, Array::of(values, dense));
    own.rounded.define(name, own.exact[name]);
  }
  return name;
}

GraphTrial::Name GraphTrial::node(const std::string& statement,
                                  const std::function<Array(const Evaluation&)>& meaning) {
  const Name name = next_name();
  graph_.add(name + " = " + statement);
  for (Case& own : cases_) {
    own.exact.define(name, meaning(own.exact));
    own.rounded.define(name, meaning(own.rounded));
  }
  return name;
}

void GraphTrial::output(const Name& name) {
  graph_.add("output " + name);
  outputs_.push_back(name);
}

Extents GraphTrial::shape_of(const Name& name) const {
  const Case& typical = cases_.front();
  const Case& other = cases_.back();
  Extents shape = typical.exact[name].extents();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t there = other.exact[name].extents()[axis];
    if (there == shape[axis]) continue;
    const bool is_length = shape[axis] == typical.length && there == other.length;
    shape[axis] = is_length ? kLength : -(shape[axis] << 32) - there;
  }
  return shape;
}

std::string GraphTrial::text() const {
  return (fuses_ ? "" : "# Compiled without fusion.\n") + graph_.text();
}

std::string GraphTrial::check(const Runtime& runtime, const Target& target) const {
  const CompiledGraph compiled = graph_.compile(runtime, target, {.fuse = fuses_});
  if (!varies_) return check(compiled, cases_.front());
  for (const Case& own : cases_) {
    if (const std::string fault = check(compiled.at(own.length), own); !fault.empty())
      return fmt::format("where ? is {}, {}", own.length, fault);
  }
  return {};
}

std::string GraphTrial::check(const CompiledGraph& compiled, const Case& own) const {
  const Guard guard = seed_ % 2 == 0 ? Guard::after : Guard::before;
  std::vector<Memory> memories;
  const auto place = [&](const Tensor& tensor) {
    return memories.emplace_back(placed(tensor, compiled.target(), guard)).pointer();
  };
  std::vector<void*> outputs;
  for (const Name& name : outputs_) outputs.push_back(place(Tensor(own.exact[name].shape, dtype_)));
  std::vector<const void*> inputs;
  std::ranges::transform(own.inputs, std::back_inserter(inputs), place);
  const std::size_t bytes = compiled.workspace_size();
  void* const workspace = place(Tensor(Shape::dense({static_cast<int64_t>(bytes)}), DType::u8));
  compiled(inputs, outputs, {.workspace = {workspace, bytes}});

  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const Array& exact = own.exact[outputs_[i]];
    if (compiled.outputs()[i].shape != exact.extents())
      return fmt::format("{} is {}, expected {}", outputs_[i],
                         shape_text(compiled.outputs()[i].shape), shape_text(exact.extents()));
    const Array errors(exact.extents(), [&](const Coordinates& /*at*/, int64_t offset) {
      return own.rounded[outputs_[i]].values.at(offset) - exact.values.at(offset);
    });
    const double bound = kMargin * (errors.largest() + roundoff_of(dtype_));
    Tensor got(exact.shape, dtype_);
    memories[i].read(got.bytes);
    for (int64_t offset = 0, count = exact.shape.count(); offset < count; ++offset) {
      if (!(std::abs(got.at(offset) - exact.values.at(offset)) <= bound))
        return fmt::format("element {} of {} is {}, expected {} within {:.2}", offset, outputs_[i],
                           got.at(offset), exact.values.at(offset), bound);
    }
  }
  return {};
}

}  // namespace shapejit::sweep
