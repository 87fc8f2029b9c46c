// An ONNX graph as ONNX Runtime shows it, in a form that outlives the showing.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <variant>

#include "src/frontends/onnx/tensors.hpp"

namespace shapejit::onnx {

struct Node;

struct Value {
  /// Whether it has one element, whatever the inputs are.
  bool is_single() const { return std::ranges::count(shape, 1) == std::ssize(shape); }
  /// It may be as large as the square of a length, and so is not for the host to work out.
  bool is_mask() const { return type == Type::boolean && shape.size() > 1; }

  std::size_t index;
  Type type = Type::none;  ///< Also for what is no tensor.
  Shape shape{};           ///< With -1 for an open extent. Empty also if the rank is open.
  std::optional<std::span<const std::byte>> constant{};
  const Node* producer = nullptr;
  std::vector<const Node*> readers{};
  bool is_output = false;  ///< Of the graph.
};

struct Node {
  /// A tensor is there as its first element.
  using Attribute = std::variant<std::monostate, int64_t, Number, std::string, Shape>;

  bool has_input(std::size_t position) const {
    return position < inputs.size() && inputs[position] != nullptr;
  }
  const Value& input(std::size_t position) const;
  template <class Kind>
  Kind get(const std::string& attribute, const Kind& absent) const {
    const auto found = attributes.find(attribute);
    return found != attributes.end() ? std::get<Kind>(found->second) : absent;
  }
  int64_t integer(const std::string& attribute, int64_t absent) const {
    return get(attribute, absent);
  }
  double real(const std::string& attribute, float absent) const {
    return static_cast<double>(get<Number>(attribute, absent));
  }
  std::string text(const std::string& attribute, const char* absent) const {
    return get<std::string>(attribute, absent);
  }

  std::size_t index;
  std::string name;
  std::string op;  ///< After its domain and a dot, if that is not ONNX's.
  int version;     ///< The opset in which its operator last changed.
  bool has_provider = false;
  std::map<std::string, Attribute> attributes{};
  std::vector<const Value*> inputs{}, outputs{};  ///< Null where one is left out.
};

/// Its constants lie in the memory of ONNX Runtime's graph, until they are kept or moved.
class Model {
 public:
  explicit Model(Ort::ConstGraph graph);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const Value& operator[](const std::string& name) const { return values_.at(name); }
  std::size_t values() const { return values_.size(); }
  /// Copies all but these.
  void keep_constants(std::span<const Value* const> others);
  void move_constant(const Value& value, std::span<const std::byte> bytes);

  std::deque<Node> nodes;  ///< Each after those that it reads.

 private:
  Value* add(Ort::ConstValueInfo info);

  std::map<std::string, Value> values_;
  std::vector<Bytes> kept_;
};

}  // namespace shapejit::onnx
