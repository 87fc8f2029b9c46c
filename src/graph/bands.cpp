// A large image between two light layers would go to memory and back. So such a chain of layers
// runs on one band of its result at a time, with the rows that two bands need computed for both.
#include <algorithm>
#include <ranges>

#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

/// Bands gain nothing where the images stay in cache, or where the two layers have many
/// multiplications for each of their elements.
struct BandRules {
  int64_t least_image_bytes, band_bytes;
  double most_multiplications;
  bool cuts_rows;  ///< If not, a band is some whole images of the batch.
};

// From times on Zen 3, and on an H200.
constexpr BandRules kOnCpu{2 << 20, 1 << 20, 128, true};
constexpr BandRules kOnGpu{27 << 20, 20 << 20, 160, false};

constexpr int64_t kMostBands = 256;

constexpr int64_t kImageAxis = 0;
constexpr int64_t kRowAxis = 2;

struct Range {
  int64_t size() const { return end - first; }

  int64_t first, end;
};

/// Which rows of its input a layer's row reads.
struct RowWindow {
  static std::optional<RowWindow> of(const Node& node) {
    std::optional<RowWindow> window;
    if (const auto* conv = node.op == Op::conv2d ? node.problem.value().as<Conv2d>() : nullptr) {
      if (!conv->per_sample)
        window = {(conv->kernel.h - 1) * conv->dilation.h + 1, conv->stride.h, conv->pad.top};
    } else if (const auto* pool =
                   node.op == Op::pool2d ? node.problem.value().as<Pool2d>() : nullptr) {
      if (pool->kernel && !pool->ceil && pool->dilation.h == 1)
        window = {pool->kernel->h, pool->stride.value_or(*pool->kernel).h, pool->pad.top};
    }
    return window;
  }

  /// With those of the padding.
  Range read_by(const Range& rows) const {
    return {rows.first * stride - pad, (rows.end - 1) * stride - pad + span};
  }

  int64_t span, stride, pad;
};

int64_t bytes_of(const Node& node) {
  return count_of(node.shape) * size_of(node.dtype);
}

class Bander {
 public:
  Bander(const Network& old, const BandRules& rules)
      : old_(old), rules_(rules), readers_(old.readers()) {}

  Network run() {
    for (const Node& node : old_.nodes) new_ids_.push_back(add(node));
    for (const Id id : old_.outputs) net_.outputs.push_back(new_ids_[id]);
    return net_.needed_for(net_.outputs, true);
  }

 private:
  /// A layer that is banded with a later one is left with no reader.
  Id add(const Node& node) {
    std::vector<const Node*> chain = {&node};
    while (is_worth_linking(*chain.front()))
      chain.insert(chain.begin(), &old_[chain.front()->inputs[0]]);
    if (chain.size() == 1 || is_continued(node)) return net_.add(renumbered(node));

    int64_t largest = 0;
    for (const Node* layer : std::span(chain).first(chain.size() - 1))
      largest = std::max(largest, bytes_of(*layer));
    const int64_t wanted = std::min(ceil_div(largest, rules_.band_bytes), kMostBands);
    const int64_t groups = std::min(wanted, node.shape[kImageAxis]);
    const int64_t bands = rules_.cuts_rows ? std::min(wanted / groups, most_bands_of(chain)) : 1;
    if (groups * bands == 1) return net_.add(renumbered(node));
    return joined(node, kImageAxis, groups, [&](const Range& images) {
      return joined(node, kRowAxis, bands,
                    [&](const Range& rows) { return add_band(chain, images, rows); });
    });
  }

  Node renumbered(const Node& node) const {
    return node.renumbered([&](Id id) { return new_ids_[id]; });
  }

  double multiplications_of(const Node& node) const {
    if (node.op != Op::conv2d || node.has_8_bit_factors()) return 0;
    return real(count_of(node.shape)) * real(count_of(old_[node.inputs[1]].shape)) /
           real(node.shape[1]);
  }

  /// Whether each of its rows reads some of the image.
  bool has_bands(const Node& node) const {
    const auto window = RowWindow::of(node);
    if (!window || node.is_constant) return false;
    const int64_t last = node.shape[kRowAxis] - 1;
    return window->read_by({0, 1}).end > 0 &&
           window->read_by({last, last + 1}).first < old_[node.inputs[0]].shape[kRowAxis];
  }

  /// With the layer that makes its input.
  bool is_worth_linking(const Node& node) const {
    if (!has_bands(node)) return false;
    const Id id = node.inputs[0];
    const Node& source = old_[id];
    return readers_[id] == 1 && node.epilogue.count_of(id) == 0 && has_bands(source) &&
           bytes_of(source) >= rules_.least_image_bytes &&
           multiplications_of(source) + multiplications_of(node) <=
               rules_.most_multiplications * real(count_of(source.shape));
  }

  bool is_continued(const Node& node) const {
    const auto id = static_cast<Id>(&node - old_.nodes.data());
    return readers_[id] == 1 &&
           std::ranges::any_of(old_.nodes | std::views::drop(id + 1), [&](const Node& later) {
             return !later.inputs.empty() && later.inputs[0] == id && is_worth_linking(later);
           });
  }

  /// So many that the first layer computes a quarter more than it would whole.
  static int64_t most_bands_of(const std::vector<const Node*>& chain) {
    Range one{0, 1};
    Range two{0, 2};
    for (const Node* layer : chain | std::views::drop(1) | std::views::reverse) {
      one = RowWindow::of(*layer).value().read_by(one);
      two = RowWindow::of(*layer).value().read_by(two);
    }
    const int64_t shared = std::max<int64_t>(2 * one.size() - two.size(), 1);
    return std::clamp<int64_t>(chain.front()->shape[kRowAxis] / (4 * shared), 1,
                               chain.back()->shape[kRowAxis]);
  }

  Id joined(const Node& node, int64_t axis, int64_t count,
            const std::function<Id(const Range&)>& part_of) {
    std::vector<Id> parts;
    for (int64_t i = 0; i < count; ++i)
      parts.push_back(part_of({node.shape[axis] * i / count, node.shape[axis] * (i + 1) / count}));
    return count == 1 ? parts.front() : net_.concatenated(parts, axis);
  }

  /// Of a value that broadcasts against images.
  Id band_of(Id id, const Range& images, const Range& rows) {
    for (const auto& [axis, range] : {std::pair(kImageAxis, images), {kRowAxis, rows}}) {
      const int64_t own = axis + std::ssize(net_[id].shape) - 4;
      if (own >= 0 && net_[id].shape[own] > 1) id = net_.sliced(id, own, range.first, range.size());
    }
    return id;
  }

  Id add_band(std::span<const Node* const> chain, const Range& images, const Range& rows) {
    const Node& layer = *chain.back();
    const Range padded = RowWindow::of(layer).value().read_by(rows);
    const Range read{std::max<int64_t>(padded.first, 0),
                     std::min(padded.end, old_[layer.inputs[0]].shape[kRowAxis])};
    Node band = renumbered(layer);
    band.inputs[0] = chain.size() > 1 ? add_band(chain.first(chain.size() - 1), images, read)
                                      : band_of(band.inputs[0], images, read);
    band.epilogue = band.epilogue.mapped(
        [&](Id id) { return Term::of(id == Term::kAcc ? id : band_of(id, images, rows)); });
    band.shape[kImageAxis] = images.size();
    band.shape[kRowAxis] = rows.size();
    const auto on_band = [&](auto op) {
      op.x.n = images.size();
      op.x.h = read.size();
      op.pad.top = read.first - padded.first;
      op.pad.bottom = padded.end - read.end;
      return Problem(op);
    };
    const Problem& whole = layer.problem.value();
    band.problem =
        layer.op == Op::conv2d ? on_band(*whole.as<Conv2d>()) : on_band(*whole.as<Pool2d>());
    return net_.add(band);
  }

  const Network& old_;
  BandRules rules_;
  std::vector<int> readers_;
  std::vector<Id> new_ids_;
  Network net_;
};

}  // namespace

Network with_bands(const Network& network, bool is_for_cuda) {
  return Bander(network, is_for_cuda ? kOnGpu : kOnCpu).run();
}

}  // namespace shapejit::graph
