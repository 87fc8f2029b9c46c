// What each operation's statement means: its fields, its checks, and the shape of its result.
#include <algorithm>

#include "src/graph/narrow_linear.hpp"
#include "src/graph/statement.hpp"

namespace shapejit::graph {
namespace {

/// The makers of nodes. A reference to a node does not outlive the adding of another.
class Maker {
 public:
  Maker(const Fields& fields, const Elaboration& scope, Network& network)
      : f_(fields), scope_(scope), net_(network) {}

  Id input() {
    Node node = declared(Op::input);
    node.numbers = strides_of(view_axes(
        "strides", node.shape, f_.find("strides") != nullptr ? f_.extents("strides") : Extents()));
    check_input_view("strides", view_axes("strides", node.shape, node.numbers));
    return net_.add(node);
  }

  Id constant() {
    require(f_.required("shape").value.find('?') == std::string::npos, "shape",
            "a constant's cannot have ?");
    return net_.add(declared(Op::constant));
  }

  Id reshape() {
    const Id x = f_.value("x");
    Extents shape = f_.extents("shape");
    const auto open = std::ranges::find(shape, -1);
    if (open != shape.end()) *open = 1;
    check_extents(shape);
    if (open != shape.end()) *open = count_of(net_[x].shape) / count_of(shape);
    require(count_of(shape) == count_of(net_[x].shape), "shape",
            "{} does not have the elements of x, which is {}", f_.required("shape").value,
            shape_text(net_[x].shape));
    return net_.reshaped(x, shape);
  }

  Id permute() {
    const Id x = f_.value("x");
    const Extents permutation = f_.extents("perm");
    require(std::ranges::is_permutation(permutation, axes_in_order(net_[x].rank())), "perm",
            "must list each of the {} axes once, counting from 0", net_[x].rank());
    return net_.permuted(x, permutation);
  }

  Id slice() {
    const Id x = f_.value("x");
    const int64_t axis = axis_of(x);
    const int64_t extent = net_[x].shape[axis];
    const auto bound = [&](std::string_view field, int64_t fallback) {
      const Extents given = f_.find(field) != nullptr ? f_.extents(field) : Extents{fallback};
      require(given.size() == 1 && given[0] >= -extent && given[0] <= extent, field,
              "expected a number from {} to {}", -extent, extent);
      return given[0] < 0 ? given[0] + extent : given[0];
    };
    const int64_t start = bound("start", 0);
    const int64_t stop = bound("stop", extent);
    const auto step = f_.get<int64_t>("step", 1);
    check_range("step", {step}, 1);
    require(start < stop, "stop", "the slice from {} to {} is empty", start, stop);
    const Id part =
        net_.sliced(x, axis, start, ceil_div(stop - start, step), std::min(step, extent));
    if (part != x && f_.line_of("start stop").find('?') != std::string::npos) {
      net_.nodes[part].numbers.push_back(stop);
      net_.nodes[part].stays_view = true;
      net_.nodes[part].is_constant = false;
    }
    return part;
  }

  Id expand() {
    const Extents shape = f_.extents("shape");
    check_extents(shape);
    const Id given = f_.value("x");
    Extents own = net_[given].shape;
    own.insert(own.begin(), shape.size() - std::min(own.size(), shape.size()), 1);
    require(std::ranges::equal(own, shape,
                               [](int64_t from, int64_t to) { return from == to || from == 1; }),
            "shape", "{} is {}, which does not broadcast to it", net_[given].name,
            shape_text(net_[given].shape));
    return net_.expanded(net_.reshaped(given, own), shape);
  }

  Id concat() {
    const std::vector<Id> parts = f_.values("x");
    const int64_t axis = axis_of(parts.front());
    for (const Id part : parts) {
      Extents expected = net_[parts.front()].shape;
      if (net_[part].rank() == expected.size()) expected[axis] = net_[part].shape[axis];
      expect("x", part, expected, net_[parts.front()].dtype);
    }
    return net_.concatenated(parts, axis);
  }

  Id elementwise() {
    const Term term = Term::parse(f_.required("epilogue").value, [&](std::string_view name) {
      return scope_.find("epilogue", name);
    });
    require(!term.values().empty(), "epilogue", "names no node");
    require(term.fits(), "epilogue", "is too long; make two nodes of it");
    // The operands' one type of float, and else f32.
    std::optional<DType> common;
    for (const Id id : term.values()) {
      if (type_of(net_[id].dtype).is_float())
        common = common.value_or(net_[id].dtype) == net_[id].dtype ? net_[id].dtype : DType::f32;
    }
    const Id id = net_.computed(f_.name(), term, f_.get("out_dtype", common.value_or(DType::f32)));
    net_.nodes[id].is_cast = f_.find("out_dtype") != nullptr && net_[id].dtype != DType::f32;
    return id;
  }

  Id batch_norm() {
    const Id x = f_.value("x");
    require(net_[x].rank() >= 2, "x", "expected NxCx..., got {}", shape_text(net_[x].shape));
    Extents by_channel(net_[x].rank() - 1, 1);
    by_channel[0] = net_[x].shape[1];
    const auto operand = [&](std::string_view field, std::optional<double> fallback = {}) {
      if (fallback && f_.find(field) == nullptr) return Term{.number = *fallback};
      const Id id = f_.value(field);
      expect(field, id, {by_channel[0]}, net_[id].dtype);
      return Term::of(net_.reshaped(id, by_channel));
    };
    const auto in_f32 = [&](const Term& term) {
      return Term::of(net_.computed(f_.name(), term, DType::f32));
    };
    const Term variance = Term::call("+", operand("variance"), {.number = f_.get("eps", 1e-5)});
    const Term scale = in_f32(
        Term::call("/", operand("weight", 1), {expression::find_function("sqrt", 1), {variance}}));
    const Term shift =
        in_f32(Term::call("-", operand("bias", 0), Term::call("*", operand("mean"), scale)));
    return net_.computed(f_.name(), Term::call("+", Term::call("*", Term::of(x), scale), shift),
                         net_[x].dtype);
  }

  Id conv() {
    const Id x = of_rank("x", 2 + spatial_axes());
    const Id w = constant_weights();
    const bool is_transposed = f_.operation().starts_with("conv_transpose");
    const int64_t k = is_transposed ? net_[w].shape[1] * groups() : net_[w].shape[0];
    return convolution({x, w}, net_[x].shape, k, kernel_of(w));
  }

  Id conv2d() { return has_8_bit_x() ? conv2d_of_8_bits() : conv(); }

  Id data_gradient() {
    const Id dy = of_rank("dy", 2 + spatial_axes());
    const Id w = constant_weights();
    return convolution({dy, w}, f_.extents("shape"), net_[w].shape[0], kernel_of(w));
  }

  Id weight_gradient() {
    const Id x = of_rank("x", 2 + spatial_axes());
    const Id dy = of_rank("dy", 2 + spatial_axes());
    return convolution({x, dy}, net_[x].shape, net_[dy].shape[1], f_.extents("kernel"));
  }

  Id linear() {
    if (!f_.line_of(kOfNarrowLinear).empty()) return add_narrow_linear(f_, net_);
    return has_8_bit_x() ? linear_of_8_bits() : linear_of(f_.value("x"), of_rank("w", 2), "w");
  }

  Id matmul() {
    const Id a = f_.value("a");
    const Id b = f_.value("b");
    if (net_[b].rank() == 2) return linear_of(a, net_.permuted(b, {1, 0}), "b");
    Extents shape = net_[a].shape;
    require(shape.size() > 2 && net_[b].rank() == shape.size(), "b",
            "expected 2 axes, or as many as a has; got {}", shape_text(net_[b].shape));
    Extents expected = shape;
    expected[shape.size() - 2] = shape.back();
    expected.back() = shape.back() = net_[b].shape.back();
    expect("b", b, expected, net_[a].dtype);
    return product(Op::matmul, {a, b}, shape);
  }

  Id reduce() { return on_tensor(Op::reduce, "reduce", "axes kind"); }
  Id normalize() { return on_tensor(Op::normalize, "normalize", "axes kind groups eps"); }
  Id pool2d() {
    return on_images(Op::pool2d, "pool2d", "kind kernel stride dilation pad ceil count_pad size");
  }
  Id resize2d() {
    return on_images(Op::resize2d, "resize2d", "size mode align_corners scale_h scale_w");
  }

  Id gather() {
    const Id table = of_rank("x", 2);
    const Id indices = f_.value("indices");
    require(net_[indices].rank() < kMostTensorAxes, "indices", "has too many axes");
    return kernel(Op::gather, {table, indices},
                  Gather{.shape = net_[indices].shape,
                         .rows = net_[table].shape[0],
                         .width = net_[table].shape[1],
                         .index_dtype = net_[indices].dtype,
                         .dtype = net_[table].dtype});
  }

  Id attention() {
    std::vector<Id> inputs = {of_rank("q", 4), of_rank("k", 4), f_.value("v")};
    const Extents q = net_[inputs[0]].shape;
    const Extents k = {q[0], net_[inputs[1]].shape[1], net_[inputs[1]].shape[2], q[3]};
    const DType dtype = net_[inputs[0]].dtype;
    expect("k", inputs[1], k, dtype);
    expect("v", inputs[2], k, dtype);
    Attention op{.batch = q[0],
                 .heads = q[1],
                 .kv_heads = k[1],
                 .queries = q[2],
                 .keys = k[2],
                 .width = q[3],
                 .scale = f_.get("scale", std::optional<double>()),
                 .causal = f_.get("causal", false),
                 .dtype = dtype};
    if (f_.find("mask") != nullptr) {
      const Id mask = inputs.emplace_back(f_.value("mask"));
      op.mask = net_[mask].dtype == DType::u8 ? Mask::boolean : Mask::additive;
      Extents expected = {q[0], q[1], q[2], k[2]};
      expected.erase(expected.begin(),
                     expected.end() - std::min<std::ptrdiff_t>(std::ssize(net_[mask].shape), 4));
      for (std::size_t i = 0; i < expected.size(); ++i)
        expected[i] = net_[mask].shape[i] == 1 ? 1 : expected[i];
      expect("mask", mask, expected, op.mask == Mask::boolean ? DType::u8 : dtype);
    }
    return kernel(Op::attention, inputs, op);
  }

 private:
  static void check_extents(const Extents& shape) { check_shape(shape, 1); }

  Node declared(Op op) const {
    const Node node{f_.name(), op, f_.extents("shape"), f_.get("dtype", DType::f32)};
    check_extents(node.shape);
    return node;
  }

  void expect(std::string_view field, Id id, const Extents& shape, DType dtype) const {
    const Node& node = net_[id];
    require(node.shape == shape && node.dtype == dtype, field,
            "expected {} of {}, but {} is {} of {}", shape_text(shape), to_text(dtype), node.name,
            shape_text(node.shape), to_text(node.dtype));
  }

  Id of_rank(std::string_view field, std::size_t rank) const {
    const Id id = f_.value(field);
    require(net_[id].rank() == rank, field, "expected {} axes, but {} is {}", rank, net_[id].name,
            shape_text(net_[id].shape));
    return id;
  }

  int64_t axis_of(Id x) const {
    f_.required("axis");
    return list_of_axes(listed_axes("axis", {f_.get<int64_t>("axis", 0)}, net_[x].rank())).front();
  }

  std::string float_type_of(Id x) const {
    require(type_of(net_[x].dtype).is_f32_or_half(), "dtype",
            "expected f32, f16 or bf16, but {} is {}", net_[x].name, to_text(net_[x].dtype));
    return to_text(net_[x].dtype);
  }

  std::vector<Id> with_bias(std::vector<Id> factors, int64_t channels) const {
    if (f_.find("bias") != nullptr)
      expect("bias", factors.emplace_back(f_.value("bias")), {channels}, net_[factors[0]].dtype);
    return factors;
  }

  Id kernel(Op op, const std::vector<Id>& inputs, const Problem& problem) {
    const OperandInfo y = problem.operands().back();
    return net_.add({.name = f_.name(),
                     .op = op,
                     .shape = y.shape,
                     .dtype = y.dtype,
                     .inputs = inputs,
                     .problem = problem});
  }

  /// Of a convolution, whose name has them as its one digit.
  std::size_t spatial_axes() const {
    return f_.operation()[f_.operation().find_first_of("123")] - '0';
  }

  int64_t groups() const {
    const auto count = f_.get<int64_t>("groups", 1);
    check_range("groups", {count}, 1);
    return count;
  }

  Id constant_weights() const {
    const Id w = of_rank("w", 2 + spatial_axes());
    require(net_[w].is_constant, "w", "must be constant, since it is packed");
    return w;
  }

  Extents kernel_of(Id w) const { return {net_[w].shape.begin() + 2, net_[w].shape.end()}; }

  Id convolution(const std::vector<Id>& factors, const Extents& x, int64_t k,
                 const Extents& window) {
    const Problem problem = fmt::format(
        "{} x={} k={} kernel={} dtype={}{}", f_.operation(), shape_text(x), k, shape_text(window),
        float_type_of(factors[0]), f_.line_of("stride dilation pad output_pad groups algo math"));
    const std::vector<OperandInfo> operands = problem.operands();
    for (std::size_t i = 0; i < factors.size(); ++i)
      expect(operands[i].name, factors[i], operands[i].shape, operands[i].dtype);
    return kernel(problem.as<Conv2d>() != nullptr ? Op::conv2d : Op::conv, with_bias(factors, k),
                  problem);
  }

  Id product(Op op, const std::vector<Id>& inputs, const Extents& shape) {
    check_extents(shape);
    const Problem options =
        fmt::format("gemm m=1 n=1 k=1 dtype={}{}", float_type_of(inputs[0]), f_.line_of("math"));
    return net_.add({.name = f_.name(),
                     .op = op,
                     .shape = shape,
                     .dtype = net_[inputs[0]].dtype,
                     .inputs = inputs,
                     .problem = options});
  }

  Id linear_of(Id x, Id w, std::string_view field) {
    Extents shape = net_[x].shape;
    require(!shape.empty() && shape.back() == net_[w].shape[1] && net_[w].dtype == net_[x].dtype,
            field, "takes rows of {} in {}, but {} is {} of {}", net_[w].shape[1],
            to_text(net_[w].dtype), net_[x].name, shape_text(shape), to_text(net_[x].dtype));
    shape.back() = net_[w].shape[0];
    return product(Op::linear, with_bias({x, w}, shape.back()), shape);
  }

  /// Refuses the fields that its type does not take.
  bool has_8_bit_x() const {
    const bool has_8_bits = is_quantized(net_[f_.value("x")].dtype);
    for (const std::string_view field : split(has_8_bits ? "bias math" : "w_scale x_zero", " "))
      require(f_.find(field) == nullptr, field, "is not for an x of {}",
              to_text(net_[f_.value("x")].dtype));
    return has_8_bits;
  }

  Id conv2d_of_8_bits() {
    const Node x = net_[of_rank("x", 4)];
    const Id w = constant_weights();
    const Problem problem =
        fmt::format("conv2d x={} k={} kernel={} layout=nhwc dtype={} out_dtype=f32{}",
                    shape_text(x.shape), net_[w].shape[0], shape_text(kernel_of(w)),
                    to_text(x.dtype), f_.line_of("stride dilation pad groups algo"));
    const std::vector<OperandInfo> operands = problem.operands();
    expect("w", w, operands[1].shape, DType::s8);
    return of_8_bits(Op::conv2d, operands[2].shape, problem);
  }

  Id linear_of_8_bits() {
    const Node x = net_[f_.value("x")];
    const Id w = of_rank("w", 2);
    require(!x.shape.empty(), "x", "has no axes");
    expect("w", w, {net_[w].shape[0], x.shape.back()}, DType::s8);
    Extents shape = x.shape;
    shape.back() = net_[w].shape[0];
    check_extents(shape);
    return of_8_bits(
        Op::linear, shape,
        Gemm{.m = 1, .n = 1, .k = x.shape.back(), .dtype = x.dtype, .out_dtype = DType::f32});
  }

  Id of_8_bits(Op op, const Extents& shape, const Problem& problem) {
    const std::vector<Id> inputs = {f_.value("x"), f_.value("w"), f_.value("w_scale")};
    expect("w_scale", inputs[2], {net_[inputs[1]].shape[0]}, DType::f32);
    const auto zero = f_.get<int64_t>("x_zero", 0);
    const Type& type = type_of(net_[inputs[0]].dtype);
    require(zero >= type.least() && zero <= type.most(), "x_zero",
            "must be a value of x's type, got {}", zero);
    return net_.add({.name = f_.name(),
                     .op = op,
                     .shape = shape,
                     .dtype = DType::f32,
                     .inputs = inputs,
                     .problem = problem,
                     .x_zero = static_cast<std::int32_t>(zero)});
  }

  Id on_tensor(Op op, std::string_view operation, std::string_view options) {
    const Id x = f_.value("x");
    return kernel(op, {x},
                  fmt::format("{} shape={} dtype={}{}", operation, shape_text(net_[x].shape),
                              float_type_of(x), f_.line_of(options)));
  }

  Id on_images(Op op, std::string_view operation, std::string_view options) {
    const Id x = of_rank("x", 4);
    return kernel(op, {x},
                  fmt::format("{} x={} dtype={}{}", operation, shape_text(net_[x].shape),
                              float_type_of(x), f_.line_of(options)));
  }

  const Fields& f_;
  const Elaboration& scope_;
  Network& net_;
};

struct Meaning {
  std::string_view operation, fields;
  Id (Maker::*make)();
};

constexpr std::string_view kOfConv = "x w bias stride dilation pad groups algo math";
constexpr std::string_view kOfTransposed =
    "x w bias stride dilation pad output_pad groups algo math";
constexpr std::string_view kOfDataGradient = "dy w shape stride dilation pad groups algo math";
constexpr std::string_view kOfWeightGradient = "x dy kernel stride dilation pad groups math";

constexpr Meaning kMeanings[] = {
    {"input", "shape dtype strides", &Maker::input},
    {"constant", "shape dtype", &Maker::constant},
    {"reshape", "x shape", &Maker::reshape},
    {"permute", "x perm", &Maker::permute},
    {"slice", "x axis start stop step", &Maker::slice},
    {"expand", "x shape", &Maker::expand},
    {"concat", "x axis", &Maker::concat},
    {"elementwise", "epilogue out_dtype", &Maker::elementwise},
    {"batch_norm", "x mean variance weight bias eps", &Maker::batch_norm},
    {"conv1d", kOfConv, &Maker::conv},
    {"conv2d", "x w bias stride dilation pad groups algo math w_scale x_zero", &Maker::conv2d},
    {"conv3d", kOfConv, &Maker::conv},
    {"conv_transpose1d", kOfTransposed, &Maker::conv},
    {"conv_transpose2d", kOfTransposed, &Maker::conv},
    {"conv_transpose3d", kOfTransposed, &Maker::conv},
    {"conv1d_backward_data", kOfDataGradient, &Maker::data_gradient},
    {"conv2d_backward_data", kOfDataGradient, &Maker::data_gradient},
    {"conv3d_backward_data", kOfDataGradient, &Maker::data_gradient},
    {"conv1d_backward_weights", kOfWeightGradient, &Maker::weight_gradient},
    {"conv2d_backward_weights", kOfWeightGradient, &Maker::weight_gradient},
    {"conv3d_backward_weights", kOfWeightGradient, &Maker::weight_gradient},
    {"linear",
     "x w bias math w_scale x_zero bits group w_scales w_zeros x_scales offsets gate out_dtype",
     &Maker::linear},
    {"matmul", "a b math", &Maker::matmul},
    {"reduce", "x axes kind", &Maker::reduce},
    {"normalize", "x axes kind groups eps", &Maker::normalize},
    {"pool2d", "x kind kernel stride dilation pad ceil count_pad size", &Maker::pool2d},
    {"resize2d", "x size mode align_corners scale_h scale_w", &Maker::resize2d},
    {"gather", "x indices", &Maker::gather},
    {"attention", "q k v mask causal scale", &Maker::attention}};

}  // namespace

Id add_nodes(const Statement& statement, const Elaboration& scope, Network& network) {
  const Meaning* meaning = std::ranges::find(kMeanings, statement.operation, &Meaning::operation);
  if (meaning == std::end(kMeanings)) {
    std::vector<std::string_view> known;
    for (const Meaning& one : kMeanings) known.push_back(one.operation);
    throw InvalidProblem(
        "operation",
        fmt::format("expected one of {}, got {}{}", fmt::join(known, " "),
                    in_quotes(statement.operation), suggestion(statement.operation, known)));
  }
  const Fields fields(statement, scope, meaning->fields);
  Maker maker(fields, scope, network);
  return (maker.*meaning->make)();
}

}  // namespace shapejit::graph
