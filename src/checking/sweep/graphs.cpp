// A graph grows by steps, each of which reads a recent node. A step that does not suit its node's
// shape adds nothing.
#include "src/checking/sweep/graphs.hpp"

#include <fmt/format.h>

#include <numeric>

#include "src/checking/sweep/graph_nodes.hpp"

namespace shapejit::sweep {
namespace {

using Name = GraphTrial::Name;

constexpr int64_t kLength = GraphTrial::kLength;

bool is_fixed(int64_t extent) {
  return extent > 0;
}

class GraphDrawer {
 public:
  GraphDrawer(GraphNodes& graph, Random& random) : graph_(graph), random_(random) {}

  void draw(const Extents& first_shape, int64_t steps) {
    using G = GraphDrawer;
    keep(new_input(first_shape));
    const int64_t most_elements = std::max<int64_t>(2 * graph_[kept_[0]].shape.count(), 10'000);
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t reach = std::min(random_.pick<int64_t>({1, 1, 2, 6}), std::ssize(kept_));
      x_ = kept_.end()[-random_.between(1, reach)];
      shape_ = graph_.shape_of(x_);
      if (graph_[x_].shape.count() > most_elements) continue;
      (this->*random_.pick({&G::elementwise,
                            &G::elementwise,
                            &G::elementwise,
                            &G::elementwise,
                            &G::permute,
                            &G::reshape,
                            &G::slice,
                            &G::expand,
                            &G::concat,
                            &G::convolutions,
                            &G::convolutions,
                            &G::convolutions,
                            &G::batch_norm,
                            &G::linear_layers,
                            &G::matmul,
                            &G::reduce,
                            &G::normalize,
                            &G::sample,
                            &G::attention,
                            &G::excite,
                            &G::gelu_in_steps,
                            &G::normalize_in_steps,
                            &G::attention_in_steps}))();
    }
    graph_.output(kept_.back());
    for (int others = random_.pick({0, 1, 3}); others > 0; --others) graph_.output(any_of(kept_));
  }

 private:
  /// Later steps may read it, unless its values would overflow f16 there.
  void keep(const Name& name) {
    if (graph_[name].largest() < 30) kept_.push_back(name);
  }

  int64_t rank() const { return std::ssize(shape_); }
  int64_t any_axis() { return random_.between(0, rank() - 1); }
  Name any_of(const std::vector<Name>& names) {
    return names[random_.between(0, std::ssize(names) - 1)];
  }
  Name any_like_x() {
    std::vector<Name> alike;
    std::ranges::copy_if(kept_, std::back_inserter(alike),
                         [&](const Name& name) { return graph_.shape_of(name) == shape_; });
    return any_of(alike);
  }
  Extents any_order(int64_t axes) {
    Extents order(axes);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = random_.one_in(2) ? axes : 1; i < axes; ++i)
      std::swap(order[i], order[random_.between(0, i)]);
    return order;
  }
  Name new_input(const Extents& shape) { return graph_.input(shape, any_order(std::ssize(shape))); }
  Name weights(const Extents& shape, int64_t terms) {
    const double most = 2 / std::sqrt(static_cast<double>(terms));
    return graph_.constant(shape, -most, most);
  }
  Name maybe_bias(int64_t count) {
    return random_.one_in(2) ? graph_.constant({count}, -1, 1) : "";
  }
  /// Products of x by itself grow with the square of this axis.
  bool has_few_rows() const { return rank() >= 2 && graph_[x_].extents().end()[-2] <= 32; }

  void elementwise() {
    const bool is_input = random_.one_in(3);
    Extents shape(shape_.begin() + any_axis(), shape_.end());
    for (int64_t& extent : shape) {
      if (random_.one_in(2) || (!is_fixed(extent) && (!is_input || extent != kLength))) extent = 1;
    }
    const Name other = random_.one_in(3) ? any_like_x()
                       : is_input        ? new_input(shape)
                                         : graph_.constant(shape, -1, 1);
    if (random_.one_in(4)) {
      keep(graph_.elementwise(random_.pick({"relu({0})", "leaky_relu({0},0.25)", "-{0}*2+-1"}),
                              {x_}));
      return;
    }
    keep(
        graph_.elementwise(random_.pick({"{0}+{1}", "{0}*{1}", "{1}-0.5*{0}", "silu({0})*tanh({1})",
                                         "max({0},{1})+{0}", "({0}+0.25)*{1}+1"}),
                           {x_, other}));
  }

  void permute() { keep(graph_.permute(x_, any_order(rank()))); }

  void reshape() {
    Extents shape = shape_;
    const auto axis = shape.begin() + any_axis();
    if (rank() < 5 && is_fixed(*axis) && *axis % 2 == 0 && (rank() < 4 || random_.one_in(2))) {
      *axis /= 2;
      shape.insert(axis, 2);
    } else if (axis + 1 != shape.end()) {
      *shape.erase(axis) = -1;
    }
    std::ranges::replace_if(shape, std::not_fn(is_fixed), -1);
    if (std::ranges::count(shape, -1) <= 1) keep(graph_.reshape(x_, shape));
  }

  void slice() {
    const int64_t axis = any_axis();
    const int64_t start = is_fixed(shape_[axis]) ? random_.between(0, shape_[axis] / 2) : 0;
    keep(graph_.slice(x_, axis, start, random_.pick({1, 1, 2})));
  }

  void expand() {
    if (!std::ranges::all_of(shape_, is_fixed)) return;
    Extents shape = shape_;
    std::ranges::replace(shape, 1, random_.between(2, 3));
    keep(graph_.expand(x_, shape));
  }

  void concat() {
    std::vector<Name> parts = {x_, any_like_x()};
    if (random_.one_in(3) && std::ranges::all_of(shape_, is_fixed))
      parts.push_back(graph_.constant(shape_, -1, 1));
    keep(graph_.concat(parts, any_axis()));
  }

  void convolutions() {
    if (rank() < 3 || !is_fixed(shape_[1])) return;
    const bool is_transposed = random_.one_in(6);
    const int64_t side = random_.pick({1, 3});
    const int64_t stride = random_.pick({1, 1, 2});
    const int64_t groups = random_.one_in(3) ? shape_[1] : 1;
    for (int layers = random_.pick({1, 1, 3}); layers > 0; --layers) {
      const int64_t k = groups > 1 ? groups : random_.pick({4, 5, 8});
      Extents filters =
          is_transposed ? Extents{shape_[1], k / groups} : Extents{k, shape_[1] / groups};
      filters.resize(rank(), side);
      const Name w = weights(filters, verify::Shape{filters}.count() / k);
      keep(graph_.convolution(x_, w, maybe_bias(k), is_transposed, stride, groups));
    }
  }

  void batch_norm() {
    if (rank() < 2 || !is_fixed(shape_[1])) return;
    std::array<Name, 4> of_channels;
    for (Name& name : of_channels) name = graph_.constant({shape_[1]}, 0.5, 1.5);
    keep(graph_.batch_norm(x_, of_channels));
  }

  void linear_layers() {
    if (!is_fixed(shape_.back())) return;
    for (int layers = random_.pick({1, 1, 3}); layers > 0; --layers) {
      const int64_t n = random_.pick({3, 4, 8});
      const Name w = weights({n, shape_.back()}, shape_.back());
      keep(graph_.linear(x_, w, maybe_bias(n)));
    }
  }

  void matmul() {
    if (!has_few_rows()) return;
    keep(graph_.matmul(x_, graph_.transpose(graph_.elementwise("tanh({0})/4", {x_}))));
  }

  void reduce() {
    const int64_t axis = any_axis();
    keep(graph_.layer("reduce", x_,
                      fmt::format("axes={} kind={}", axis, random_.pick({"mean", "max"}))));
  }

  void normalize() {
    const int64_t axis = any_axis();
    keep(graph_.layer("normalize", x_,
                      fmt::format("axes={} {}", axis,
                                  random_.pick({"kind=softmax", "eps=1", "kind=rms eps=1"}))));
  }

  void sample() {
    if (rank() != 4) return;
    keep(random_.one_in(3)
             ? graph_.layer("resize2d", x_, "size=5x8 mode=bilinear")
             : graph_.layer("pool2d", x_,
                            random_.pick({"kernel=3 stride=2 pad=1",
                                          "kind=mean kernel=3 stride=1 pad=1 count_pad=1"})));
  }

  void attention() {
    if (rank() != 4 || !has_few_rows() || !is_fixed(shape_[3]) || shape_[3] > 128 ||
        shape_[2] < kLength)
      return;
    const Name k = graph_.elementwise("tanh({0})", {x_});
    const Name mask = new_input({shape_[2]});
    const Name v = any_like_x();
    keep(graph_.attention(x_, k, v, mask, random_.one_in(3)));
  }

  void excite() {
    if (rank() != 4 || !is_fixed(shape_[1])) return;
    const Name means = graph_.layer("reduce", x_, "axes=2,3 kind=mean");
    const Name gated = graph_.elementwise("{0}*sigmoid({1})", {x_, means});
    keep(graph_.convolution(gated, weights({4, shape_[1], 1, 1}, shape_[1]), "", false, 1, 1));
  }

  void gelu_in_steps() {
    const Name error = graph_.elementwise("erf({0}/1.4142135)", {x_});
    keep(graph_.elementwise("{0}*({1}+1)*0.5", {x_, error}));
  }

  void normalize_in_steps() {
    const std::string mean = fmt::format("axes={} kind=mean", rank() - 1);
    const Name centred =
        random_.one_in(2) ? x_
                          : graph_.elementwise("{0}-{1}", {x_, graph_.layer("reduce", x_, mean)});
    const Name variance = graph_.layer("reduce", graph_.elementwise("{0}*{0}", {centred}), mean);
    keep(graph_.elementwise("{0}/sqrt({1}+0.5)", {centred, variance}));
  }

  void attention_in_steps() {
    if (!has_few_rows()) return;
    const Name scores = graph_.matmul(x_, graph_.transpose(graph_.elementwise("tanh({0})", {x_})));
    const Name weights =
        graph_.layer("normalize", graph_.elementwise("{0}*0.25", {scores}), "kind=softmax");
    keep(graph_.matmul(weights, any_like_x()));
  }

  GraphNodes& graph_;
  Random& random_;
  std::vector<Name> kept_;
  Name x_;  // What the current step reads.
  Extents shape_;
};

}  // namespace

GraphTrial random_graph(const Target& target, Random& random) {
  Extents shape = {random.between(1, 2), random.pick({3, 4, 8}), random.pick({4, 6}),
                   random.pick({4, 8})};
  int64_t most_steps = 16;
  Extents lengths;
  if (random.one_in(3)) {
    shape[random.pick({0, 0, 2, 3})] = kLength;
    lengths = {13, random.pick({1, 2, 4, 7, 32, 41})};
  } else if (random.one_in(40)) {
    shape = {1, 8, random.between(257, 290), 256};  // Large enough for bands, on a CPU.
    most_steps = 6;
  }
  const DType dtype = target.is_cuda() && random.one_in(2) ? DType::f16 : DType::f32;
  const bool fuses = !random.one_in(5);
  GraphNodes graph(dtype, lengths, fuses, random.between(0, INT32_MAX));
  GraphDrawer(graph, random).draw(shape, random.between(1, most_steps));
  return graph;
}

}  // namespace shapejit::sweep
