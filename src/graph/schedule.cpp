// Layouts are chosen in two passes. The first goes forward, and gives each value the order of axes
// that its kernel is fastest with, or else that of its input. The second goes backward from the
// outputs and the concatenations, and tells each value where to be written so that nothing copies
// it.
#include "src/graph/schedule.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "src/runtime/problem_access.hpp"

namespace shapejit::graph {
namespace {

/// The first operand of an elementwise node that has its whole shape, unless a later one was
/// computed.
Id leading_operand(const Node& node, const Network& network) {
  const std::vector<Id> ids = node.epilogue.values();
  return std::ranges::max(ids, {}, [&](Id id) {
    return std::pair(network[id].shape == node.shape,
                     !network[id].is_constant && network[id].op != Op::input);
  });
}

std::vector<Extents> natural_orders(const Network& network) {
  std::vector<Extents> orders;
  for (const Node& node : network.nodes) {
    Extents order = axes_in_order(node.rank());
    const Id source = node.op == Op::elementwise ? leading_operand(node, network)
                      : node.inputs.empty()      ? 0
                                                 : node.inputs[0];
    if (node.op == Op::input) {
      order = Place{0, 0, node.shape, node.numbers, node.dtype}.order();
    } else if (node.is_convolution() && !node.is_weight_gradient()) {
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    } else if (node.op == Op::attention) {
      order = {0, 2, 1, 3};
    } else if (node.op == Op::permute) {
      order = reordered(inverse_of(node.numbers), orders[source]);
    } else if (node.op == Op::reshape) {
      const Extents& shape = network[source].shape;
      const auto view =
          Place{0, 0, shape, strides_in_order(shape, orders[source]), node.dtype}.reshaped(
              node.shape);
      if (view) order = view->order();
    } else if (!node.is_constant && !node.is_product() && node.op != Op::gather &&
               network[source].rank() == node.rank()) {
      order = orders[source];
    }
    orders.push_back(order);
  }
  return orders;
}

class Scheduler final : public Scheduling {
 public:
  Scheduler(const Network& network, const ScheduleRules& rules, Schedule& schedule)
      : net_(network),
        rules_(rules),
        schedule_(schedule),
        orders_(natural_orders(network)),
        places_(network.nodes.size()),
        wanted_(network.nodes.size()) {}

  void run() {
    std::vector<Place> outputs;
    for (const Id id : net_.outputs) {
      outputs.push_back(new_place(Storage::Kind::output, static_cast<int>(outputs.size()),
                                  net_[id].shape, net_[id].dtype));
      want(id, outputs.back());
    }
    for (Id id = net_.size(); id-- > 0;) pass_wants_back(id);
    for (current_ = 0; current_ < net_.size(); ++current_) {
      name_ = net_[current_].name;
      if (!is_known(current_)) schedule(net_[current_]);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      name_ = net_[net_.outputs[i]].name;
      copy(place_of(net_.outputs[i]), outputs[i]);
    }
  }

  bool is_for_cuda() const override { return rules_.is_for_cuda; }
  bool varies() const override { return rules_.varies; }

  const Place& place_of(Id id) override {
    std::optional<Place>& place = places_[id];
    if (!place) {
      place = new_place(Storage::Kind::constant, 0, net_[id].shape, net_[id].dtype);
      schedule_.storages.back().recipe = std::make_shared<const ConstantRecipe>(net_, id);
    }
    return *place;
  }

  Place copy_of(const Place& place) override {
    Place dense = new_place(Storage::Kind::temporary, 0, place.shape, place.dtype);
    copy(place, dense);
    return dense;
  }

  Place result(const std::function<bool(const Place&)>& suits) override {
    const std::optional<Place>& wanted = wanted_[current_];
    return places_[current_].emplace(wanted && suits(*wanted) ? *wanted : temporary_for(current_));
  }

  void add_step(const Problem& problem, const std::vector<Place>& own, const Term& term,
                const std::vector<Place>& operands) override {
    // The names sort as the values come.
    const std::vector<Id> ids = term.values();
    const auto name_of = [&](Id id) {
      return fmt::format("p{}", std::ranges::find(ids, id) - ids.begin());
    };
    std::vector<std::string> declarations;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Extents& strides = operands[i].strides;
      declarations.push_back(fmt::format("p{}:{}:{}", i,
                                         strides.empty() ? "scalar" : shape_text(strides),
                                         to_text(operands[i].dtype)));
    }
    Step step{name_, problem, {}};
    int64_t alignment = kAlignment;
    for (const std::vector<Place>* places : {&own, &operands}) {
      for (const Place& place : *places) {
        step.operands.push_back({place.storage, place.offset * size_of(place.dtype)});
        alignment = std::gcd(alignment, step.operands.back().bytes);
      }
    }
    step.problem = ProblemAccess::visit(problem, [&](auto op) {
      if (rules_.is_for_cuda || alignment < size_of(op.dtype))
        op.align = std::max<int64_t>(alignment, std::min(size_of(op.dtype), 8));
      return Problem(op);
    });
    if (!term.is_acc())
      step.problem = step.problem.with_epilogue(term.text(name_of),
                                                fmt::format("{}", fmt::join(declarations, ",")));
    schedule_.steps.push_back(std::move(step));
  }

 private:
  static constexpr int64_t kAlignment = 16;

  bool is_known(Id id) const {
    return rules_.folds_constants ? net_[id].is_constant : net_[id].op == Op::constant;
  }

  Place new_place(Storage::Kind kind, int index, const Extents& shape, DType dtype) {
    schedule_.storages.push_back({kind, index, count_of(shape) * size_of(dtype)});
    return {static_cast<int>(schedule_.storages.size()) - 1, 0, shape,
            strides_of(dense_axes(shape)), dtype};
  }

  Place temporary_for(Id id) {
    Place place = new_place(Storage::Kind::temporary, 0, net_[id].shape, net_[id].dtype);
    place.strides = strides_in_order(place.shape, orders_[id]);
    return place;
  }

  void want(Id id, const std::optional<Place>& place) {
    if (!wanted_[id]) wanted_[id] = place;
  }

  void pass_wants_back(Id id) {
    const Node& node = net_[id];
    if (node.op == Op::concat && !is_known(id)) {
      want(id, around_parts_of(node));
      if (!wanted_[id]) wanted_[id] = temporary_for(id);
      for_each_part(id, [&](Id part, const Place& place) { want(part, place); });
    }
    const std::optional<Place>& wanted = wanted_[id];
    if (wanted && node.op == Op::permute)
      want(node.inputs[0], wanted->permuted(inverse_of(node.numbers)));
    if (wanted && node.op == Op::reshape)
      want(node.inputs[0], wanted->reshaped(net_[node.inputs[0]].shape));
  }

  /// Where a concatenation already is, if a later one has its parts side by side.
  std::optional<Place> around_parts_of(const Node& concat) const {
    std::optional<Place> whole = wanted_[concat.inputs.front()];
    if (!whole) return std::nullopt;
    whole->shape = concat.shape;
    const int64_t axis = concat.numbers[0];
    for (int64_t start = 0; const Id part : concat.inputs) {
      const int64_t count = net_[part].shape[axis];
      const Place own = whole->sliced(axis, std::exchange(start, start + count), count);
      const std::optional<Place>& wanted = wanted_[part];
      if (!wanted || !wanted->is_same_as(own)) return std::nullopt;
    }
    return whole;
  }

  void for_each_part(Id concat, const std::function<void(Id, const Place&)>& visit) {
    const int64_t axis = net_[concat].numbers[0];
    for (int64_t start = 0; const Id part : net_[concat].inputs) {
      const int64_t count = net_[part].shape[axis];
      visit(part, wanted_[concat].value().sliced(axis, std::exchange(start, start + count), count));
    }
  }

  /// An elementwise kernel takes no compiler on the CPU, and has a run-time extent.
  void copy(const Place& from, const Place& to) {
    if (from.is_same_as(to)) return;
    const std::string name = std::exchange(name_, "copy(" + name_ + ")");
    const Type& type = type_of(from.dtype);
    if ((!rules_.is_for_cuda || rules_.varies) && type.is_factor() && type.bits <= 32) {
      add_elementwise_step(from, to, Term::acc(), {}, *this);
    } else {
      add_step(Transpose{.shape = to.shape,
                         .perm = axes_in_order(to.shape.size()),
                         .x_strides = from.strides,
                         .y_strides = to.strides,
                         .dtype = to.dtype},
               {from, to}, Term::acc(), {});
    }
    name_ = name;
  }

  void schedule(const Node& node) {
    std::optional<Place>& place = places_[current_];
    if (node.op == Op::input) {
      place = new_place(Storage::Kind::input, inputs_++, node.shape, node.dtype);
      place->strides = node.numbers;
    } else if (node.op == Op::permute) {
      place = place_of(node.inputs[0]).permuted(node.numbers);
    } else if (node.op == Op::slice) {
      place = place_of(node.inputs[0])
                  .sliced(node.numbers[0], node.numbers[1], node.shape[node.numbers[0]],
                          node.numbers[2]);
    } else if (node.op == Op::expand) {
      place = place_of(node.inputs[0]).broadcast_to(node.shape);
    } else if (node.op == Op::reshape) {
      place = place_of(node.inputs[0]).reshaped(node.shape);
      if (!place) place = copy_of(place_of(node.inputs[0])).reshaped(node.shape);
    } else if (node.op == Op::concat) {
      for_each_part(current_, [&](Id part, const Place& to) { copy(place_of(part), to); });
      place = wanted_[current_];
    } else if (node.op == Op::elementwise) {
      const Id x = leading_operand(node, net_);
      const Term term = node.epilogue.with(x, Term::acc());
      std::vector<Place> operands;
      for (const Id id : term.values()) operands.push_back(place_of(id).broadcast_to(node.shape));
      add_elementwise_step(place_of(x).broadcast_to(node.shape),
                           result([](const Place&) { return true; }), term, operands, *this);
    } else {
      add_steps(node, net_, *this);
      schedule_.steps.back().x_zero = node.x_zero.value_or(0);
    }
  }

  const Network& net_;
  const ScheduleRules& rules_;
  Schedule& schedule_;
  std::vector<Extents> orders_;
  std::vector<std::optional<Place>> places_, wanted_;
  Id current_ = 0;
  std::string name_;  // For the steps that are being added.
  int inputs_ = 0;
};

}  // namespace

std::vector<std::size_t> firsts_alike(std::initializer_list<const std::vector<Step>*> schedules) {
  std::map<std::string, std::size_t> first_with_lines;
  std::vector<std::size_t> firsts;
  for (std::size_t i = 0; i < (*schedules.begin())->size(); ++i) {
    std::string lines;
    for (const std::vector<Step>* steps : schedules) lines += (*steps)[i].problem.line();
    firsts.push_back(first_with_lines.emplace(lines, i).first->second);
  }
  return firsts;
}

Schedule::Schedule(const Network& network, const ScheduleRules& rules) {
  Scheduler(network, rules, *this).run();
  plan_memory(*this);
}

}  // namespace shapejit::graph
