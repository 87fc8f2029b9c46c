// The descriptors of cuDNN's graph API.
#pragma once

#include <cudnn.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>
#include <vector>

namespace shapejit::bench::cudnn {

using Descriptor = std::shared_ptr<void>;
using Numbers = std::vector<std::int64_t>;

inline void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 1024> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  throw std::runtime_error(fmt::format("cuDNN: {} {}", cudnnGetErrorString(status), detail.data()));
}

/// Builds a descriptor, which keeps alive those that it refers to.
class Builder {
 public:
  explicit Builder(cudnnBackendDescriptorType_t type) : node_(std::make_shared<Node>()) {
    check(cudnnBackendCreateDescriptor(type, &node_->raw));
  }

  template <class Value>
  Builder& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
               const std::vector<Value>& values) {
    check(cudnnBackendSetAttribute(node_->raw, name, type, std::ssize(values), values.data()));
    return *this;
  }
  template <class Value>
  Builder& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, Value value) {
    check(cudnnBackendSetAttribute(node_->raw, name, type, 1, &value));
    return *this;
  }
  Builder& refer(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others) {
    std::vector<void*> raw;
    for (const Descriptor& other : others) raw.push_back(node_->parts.emplace_back(other).get());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw);
  }

  Descriptor unfinished() const { return {node_, node_->raw}; }
  /// Null if cuDNN does not support what was described.
  Descriptor try_finish() const {
    return cudnnBackendFinalize(node_->raw) == CUDNN_STATUS_SUCCESS ? unfinished() : nullptr;
  }
  Descriptor finish() const {
    check(cudnnBackendFinalize(node_->raw));
    return unfinished();
  }

 private:
  struct Node {
    ~Node() { cudnnBackendDestroyDescriptor(raw); }
    void* raw = nullptr;
    std::vector<Descriptor> parts;
  };
  std::shared_ptr<Node> node_;
};

/// Up to `most` values of an attribute.
template <class Value>
std::vector<Value> values_of(const Descriptor& owner, cudnnBackendAttributeName_t name,
                             cudnnBackendAttributeType_t type, std::int64_t most = 1) {
  std::vector<Value> values(most);
  std::int64_t count = 0;
  check(cudnnBackendGetAttribute(owner.get(), name, type, most, &count, values.data()));
  values.resize(std::min(count, most));
  return values;
}

/// Up to `most` of the descriptors that an attribute holds; none if cuDNN does not tell.
inline std::vector<Descriptor> parts_of(const Descriptor& owner, cudnnBackendAttributeName_t name,
                                        cudnnBackendDescriptorType_t type, std::int64_t most = 1) {
  std::vector<Descriptor> parts(most);
  std::vector<void*> raw(most);
  for (std::int64_t i = 0; i < most; ++i) raw[i] = (parts[i] = Builder(type).unfinished()).get();
  std::int64_t count = 0;
  cudnnBackendGetAttribute(owner.get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count,
                           raw.data());
  parts.resize(std::min(count, most));
  return parts;
}

}  // namespace shapejit::bench::cudnn
