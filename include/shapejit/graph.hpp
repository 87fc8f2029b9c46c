// Many operations as one handle. docs/graphs.md defines a graph's statements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "shapejit/manifest.hpp"
#include "shapejit/runtime.hpp"

namespace shapejit {

struct GraphOptions {
  /// If not, each operation is a kernel of its own, and rounds its result.
  bool fuse = true;
};

/// The values of constants, for any number of graphs. Those that use a constant in the same way
/// share one packed copy of it, which lives as long as they do. Copies of a Weights share all.
class SHAPEJIT_API Weights {
 public:
  /// Writes a constant's dense values to host memory. The name is in lower case. It is called
  /// whenever they are needed, by one thread at a time, and must not use this Weights.
  using Read = std::function<void(std::string_view name, void* values, std::size_t bytes)>;

  explicit Weights(Read read);

  /// Reads these constants again, into the memory that compiled and captured graphs use. None of
  /// those may be running.
  void refresh(const std::vector<std::string>& names) const;

 private:
  friend class Graph;
  std::shared_ptr<struct WeightsState> state_;
};

struct KernelTime {
  std::string name;  ///< Of the nodes that it computes.
  Kernel kernel;
  double seconds;
};

/// Pointers in braces or in a vector, which it does not copy.
template <class Pointer>
class PointerList {
 public:
  PointerList(const std::initializer_list<Pointer>& list) noexcept
      : first_(std::data(list)), size_(list.size()) {}
  PointerList(const std::vector<Pointer>& list) noexcept
      : first_(list.data()), size_(list.size()) {}

  std::size_t size() const noexcept { return size_; }
  Pointer operator[](std::size_t index) const noexcept { return first_[index]; }

 private:
  const Pointer* first_;
  std::size_t size_;
};

/// Immutable, cheap to copy, and callable from many threads, each with its own workspace.
class SHAPEJIT_API CompiledGraph {
 public:
  /// Runs the graph; on CUDA, queues it on the stream. It allocates nothing, and can be captured.
  /// No output may overlap an input or another output. `options.extent` calls at() first.
  void operator()(PointerList<const void*> inputs, PointerList<void*> outputs,
                  const CallOptions& options) const;

  /// Runs the graph several times, and waits. On CUDA the inputs must be complete, and each kernel
  /// is timed by itself.
  std::vector<KernelTime> profile(PointerList<const void*> inputs,
                                  PointerList<void*> outputs) const;

  /// The same graph at another value of its run-time extent, with the same weights.
  CompiledGraph at(std::int64_t extent) const;

  /// In the order of their statements.
  const std::vector<OperandInfo>& inputs() const noexcept;
  const std::vector<OperandInfo>& outputs() const noexcept;
  std::size_t workspace_size() const noexcept;
  Buffer make_workspace() const { return {target(), workspace_size()}; }
  const Target& target() const noexcept;

 private:
  friend class Graph;
  CompiledGraph(std::shared_ptr<struct GraphProgram> program,
                std::shared_ptr<const struct LoadedGraph> loaded)
      : program_(std::move(program)), loaded_(std::move(loaded)) {}

  std::shared_ptr<GraphProgram> program_;  // Null if it has no run-time extent.
  std::shared_ptr<const LoadedGraph> loaded_;
};

/// Each member that is given something wrong throws InvalidProblem, which names the node.
class SHAPEJIT_API Graph {
 public:
  explicit Graph(std::string_view statements = {});
  /// Its constants get their values from `weights`, and not from constant().
  Graph(std::string_view statements, const Weights& weights);
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  ~Graph();

  /// One statement on each line, such as "y = conv2d x=image w=filters pad=1".
  Graph& add(std::string_view statements);
  /// Copies dense values from host memory. It states the constant too, unless a statement has.
  Graph& constant(std::string_view name, const std::vector<std::int64_t>& shape, DType dtype,
                  const void* values);

  /// Its statements, without the constants' values.
  std::string text() const;

  /// The kernels that compile() would ask for, in order. Each is named after the nodes that it
  /// computes. It needs no constant's values, and compiles nothing.
  std::vector<ManifestRow> kernels(const Target& target = {},
                                   const GraphOptions& options = {}) const;

  CompiledGraph compile(const Runtime& runtime, const Target& target = {},
                        const GraphOptions& options = {}) const;

 private:
  std::unique_ptr<struct GraphSource> source_;
};

}  // namespace shapejit
