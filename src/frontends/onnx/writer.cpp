#include "src/frontends/onnx/writer.hpp"

#include <fmt/args.h>

#include <cmath>
#include <numeric>

namespace shapejit::onnx {
namespace {

/// The host has 16 bytes for each.
constexpr int64_t kMostKnownElements = 1 << 27;

std::string extents(const Shape& shape) {
  return shape.empty() ? "" : fmt::format("[{}]", fmt::join(shape, "]x["));
}

int64_t known_count_of(const Shape& shape) {
  require<UnsupportedProblem>(count_of(shape) <= kMostKnownElements, "",
                              "{} is too large for a tensor that follows from shapes",
                              text_of(shape));
  return count_of(shape);
}

Tensor known_view(const Tensor& x, const Shape& shape, const Shape& strides, int64_t offset = 0) {
  known_count_of(shape);
  return known_tensor(x.type, shape, viewed(x.numbers(), shape, strides, offset));
}

Tensor computed_on_host(Type type, const Shape& shape, const Function& function,
                        const std::vector<Tensor>& operands) {
  Numbers result(known_count_of(shape));
  std::vector<Numbers> spread;
  for (const Tensor& x : operands)
    spread.push_back(viewed(x.numbers(), shape, broadcast_strides(x.shape, shape)));
  Numbers arguments(operands.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    std::ranges::transform(spread, arguments.begin(), [&](const Numbers& all) { return all[i]; });
    result[i] = converted(type, function.on_host(arguments));
  }
  return known_tensor(type, shape, std::move(result));
}

/// Empty if f32 would round any of these known tensors.
std::optional<std::vector<Tensor>> as_exact_floats(const std::vector<Tensor>& operands) {
  std::vector<Tensor> floats;
  for (const Tensor& x : operands) {
    const Numbers numbers = x.numbers();
    if (std::ranges::any_of(numbers, [](Number number) { return std::abs(number) > 0x1p24; }))
      return std::nullopt;
    floats.push_back(known_tensor(Type::f32, x.shape, numbers));
  }
  return floats;
}

/// Empty if it must be an operand.
std::string literal_of(const Tensor& x) {
  const auto number =
      static_cast<double>(x.is_known() && count_of(x.shape) == 1 ? x.numbers()[0] : NAN);
  return std::isnan(number) ? "" : fmt::format("({})", number);
}

}  // namespace

Numbers Tensor::numbers() const {
  return known ? *known : decoded(type, source->constant.value());
}

Shape Tensor::integers() const {
  Shape list;
  for (const Number number : numbers()) list.push_back(static_cast<int64_t>(number));
  return list;
}

Tensor known_tensor(Type type, Shape shape, Numbers numbers) {
  return {.type = type,
          .shape = std::move(shape),
          .known = std::make_shared<const Numbers>(std::move(numbers))};
}

Tensor known_indices(const Shape& indices) {
  return known_tensor(Type::s64, {std::ssize(indices)}, {indices.begin(), indices.end()});
}

Shape axes_between(std::size_t first, std::size_t end) {
  Shape axes(end - std::min(first, end));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::string Writer::name_of(const Tensor& x) {
  if (!x.name.empty() || x.is_empty()) return x.name;
  const std::string fields = fmt::format("shape={} dtype={}", extents(x.shape), dtype_of(x.type));
  if (const auto found = names_of_sources_.find({x.source, fields});
      found != names_of_sources_.end())
    return found->second;
  if (x.source != nullptr && x.source->constant) {
    // The graphs of all shapes share a constant by its name.
    const std::string name = fmt::format("weights_{}", x.source->index);
    text += fmt::format("{} = constant {}\n", name, fields);
    constants[name] = x.source;
    return names_of_sources_[{x.source, fields}] = name;
  }
  inputs.push_back({x.source, x.source != nullptr ? Bytes() : encoded(x.type, *x.known)});
  const std::string name = add(x.type, x.shape, "input", fields).name;
  if (x.source != nullptr) names_of_sources_[{x.source, fields}] = name;
  return name;
}

Tensor Writer::add(Type type, Shape shape, std::string_view operation, std::string_view fields) {
  Tensor result{type, std::move(shape)};
  if (result.is_empty()) return result;
  result.name = fmt::format("{}_{}", operation, statements_++);
  text += fmt::format("{} = {} {}\n", result.name, operation, fields);
  return result;
}

Tensor Writer::reshaped(const Tensor& x, const Shape& shape) {
  require<InvalidArgument>(count_of(shape) == count_of(x.shape), "", "{} cannot be reshaped to {}",
                           text_of(x.shape), text_of(shape));
  if (shape == x.shape) return x;
  const bool stays_known = x.is_known() && (x.source == nullptr || count_of(shape) == 1);
  if (is_on_host || stays_known) return known_tensor(x.type, shape, x.numbers());
  // So that a Cast can still read the input's bytes.
  if (is_index(x.type) && x.source != nullptr && !x.source->constant)
    return {.type = x.type, .shape = shape, .source = x.source};
  return add(x.type, shape, "reshape", fmt::format("x={} shape={}", name_of(x), extents(shape)));
}

Tensor Writer::permuted(const Tensor& x, const Shape& permutation) {
  require<InvalidArgument>(std::ranges::is_permutation(permutation, axes_between(0, x.rank())), "",
                           "{} is no permutation of {} axes", text_of(permutation), x.rank());
  if (std::ranges::is_sorted(permutation)) return x;
  const auto reordered = [&](const Shape& list) {
    Shape result;
    for (const int64_t axis : permutation) result.push_back(list[axis]);
    return result;
  };
  if (is_on_host)
    return known_view(x, reordered(x.shape), reordered(broadcast_strides(x.shape, x.shape)));
  return add(x.type, reordered(x.shape), "permute",
             fmt::format("x={} perm={}", name_of(x), fmt::join(permutation, ",")));
}

Tensor Writer::expanded(const Tensor& x, const Shape& shape) {
  if (count_of(shape) == count_of(x.shape)) return reshaped(x, shape);
  if (is_on_host) return known_view(x, shape, broadcast_strides(x.shape, shape));
  return add(x.type, shape, "expand", fmt::format("x={} shape={}", name_of(x), extents(shape)));
}

Tensor Writer::sliced(const Tensor& x, std::size_t axis, int64_t start, int64_t count,
                      int64_t step) {
  if (count <= 1) step = 1;
  if (step < 0) {
    Shape indices(count);
    for (int64_t i = 0; i < count; ++i) indices[i] = start + i * step;
    return gathered(x, axis, known_indices(indices));
  }
  Shape shape = x.shape;
  shape[axis] = count;
  if (is_on_host) {
    Shape strides = broadcast_strides(x.shape, x.shape);
    const int64_t offset = start * strides[axis];
    strides[axis] *= step;
    return known_view(x, shape, strides, offset);
  }
  return add(x.type, shape, "slice",
             fmt::format("x={} axis={} start=[{}] stop=[{}] step={}", name_of(x), axis, start,
                         start + (count - 1) * step + 1, step));
}

Tensor Writer::gathered(const Tensor& x, std::size_t axis, const Tensor& indices) {
  const auto at_axis = x.shape.begin() + static_cast<std::ptrdiff_t>(axis);
  const int64_t rows = *at_axis;
  Shape shape(x.shape.begin(), at_axis);
  shape.insert(shape.end(), indices.shape.begin(), indices.shape.end());
  shape.insert(shape.end(), at_axis + 1, x.shape.end());
  Shape chosen = indices.is_known() ? indices.integers() : Shape();
  for (int64_t& index : chosen) {
    require<InvalidArgument>(index >= -rows && index < rows, "", "index {} is not among {}", index,
                             rows);
    index += index < 0 ? rows : 0;
  }
  if (count_of(shape) == 0) return known_tensor(x.type, shape, {});
  require<InvalidArgument>(rows > 0, "", "it gathers from an empty axis");
  if (chosen.size() == 1) return reshaped(sliced(x, axis, chosen[0], 1), shape);
  const int64_t outer = count_of({x.shape.begin(), at_axis});
  const int64_t inner = count_of({at_axis + 1, x.shape.end()});
  if (is_on_host) {
    const Numbers all = x.numbers();
    Numbers result(known_count_of(shape));
    for (int64_t i = 0; i < outer * std::ssize(chosen); ++i) {
      const int64_t row = i / std::ssize(chosen) * rows + chosen[i % std::ssize(chosen)];
      std::copy_n(all.begin() + row * inner, inner, result.begin() + i * inner);
    }
    return known_tensor(x.type, shape, std::move(result));
  }
  const auto rows_of = [&](const Tensor& table, const Tensor& list) {
    Shape own = list.shape;
    own.push_back(table.shape[1]);
    const std::string table_name = name_of(table);
    return add(x.type, own, "gather", fmt::format("x={} indices={}", table_name, name_of(list)));
  };
  if (axis == 0 && x.rank() == 2) return rows_of(x, indices);
  const int64_t count = count_of(indices.shape);
  const Tensor table =
      reshaped(permuted(reshaped(x, {outer, rows, inner}), {1, 0, 2}), {rows, outer * inner});
  const Tensor found = rows_of(table, reshaped(indices, {count}));
  return reshaped(permuted(reshaped(found, {count, outer, inner}), {1, 0, 2}), shape);
}

Tensor Writer::concatenated(std::vector<Tensor> parts, std::size_t axis) {
  const auto filled = std::ranges::find(parts, false, &Tensor::is_empty);
  const Tensor first = filled != parts.end() ? *filled : parts.front();
  checked_axis(static_cast<int64_t>(axis), first.rank());
  // ONNX Runtime lets an empty part have any shape.
  if (!first.is_empty()) std::erase_if(parts, std::mem_fn(&Tensor::is_empty));
  Shape shape = first.shape;
  shape[axis] = 0;
  for (const Tensor& part : parts) {
    Shape expected = first.shape;
    if (part.rank() == first.rank()) expected[axis] = part.shape[axis];
    require<InvalidArgument>(part.shape == expected, "", "{} and {} cannot be joined along axis {}",
                             text_of(first.shape), text_of(part.shape), axis);
    shape[axis] += part.shape[axis];
  }
  if (first.is_empty()) return known_tensor(first.type, shape, {});
  if (parts.size() == 1) return parts.front();
  if (!is_on_host) {
    std::vector<std::string> names;
    for (const Tensor& part : parts) names.push_back(name_of(part));
    return add(first.type, shape, "concat",
               fmt::format("x={} axis={}", fmt::join(names, ","), axis));
  }
  Numbers result(known_count_of(shape));
  const int64_t outer = count_of(std::span(shape).first(axis));
  for (int64_t start = 0; const Tensor& part : parts) {
    const Numbers own = part.numbers();
    const int64_t run = std::ssize(own) / outer;
    for (int64_t i = 0; i < outer; ++i)
      std::copy_n(own.begin() + i * run, run,
                  result.begin() + i * (std::ssize(result) / outer) + start);
    start += run;
  }
  return known_tensor(first.type, shape, std::move(result));
}

Tensor Writer::filled(Type type, const Shape& shape, Number number) {
  return expanded(known_tensor(type, {}, {number}), shape);
}

Tensor Writer::computed(Type type, const Function& function, const std::vector<Tensor>& operands) {
  Shape shape;
  for (const Tensor& x : operands) shape = broadcast(shape, x.shape);
  if (is_on_host) {
    const auto floats = makes_mask ? as_exact_floats(operands) : std::nullopt;
    if (!floats) return computed_on_host(type, shape, function, operands);
    is_on_host = false;
    return computed(type, function, *floats);
  }
  std::vector<std::string> words;
  std::ranges::transform(operands, std::back_inserter(words), literal_of);
  if (std::ranges::none_of(words, &std::string::empty)) words.front().clear();
  // What the statement has by itself.
  Shape own_shape;
  std::optional<Type> own_type;
  fmt::dynamic_format_arg_store<fmt::format_context> arguments;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor& x = operands[i];
    arguments.push_back(words[i].empty() ? name_of(x) : words[i]);
    if (!words[i].empty()) continue;
    own_shape = broadcast(own_shape, x.shape);
    if (is_float(x.type)) own_type = own_type.value_or(x.type) == x.type ? x.type : Type::f32;
  }
  std::string fields = fmt::format("epilogue=\"{}\"", fmt::vformat(function.expression, arguments));
  if (type != own_type.value_or(Type::f32)) fields += fmt::format(" out_dtype={}", dtype_of(type));
  // Exporters prepare the same mask again for each layer.
  Tensor& result = computed_[fields];
  if (result.name.empty()) result = add(type, own_shape, "elementwise", fields);
  return reshaped(result, shape);
}

Tensor Writer::reduced(const Tensor& x, const Shape& axes, std::string_view kind) {
  if (axes.empty()) return x;
  Shape shape = x.shape;
  for (const int64_t axis : axes) shape[axis] = 1;
  if (x.is_empty()) return filled(x.type, shape, kind == "max" ? -INFINITY : 0);
  return add(x.type, shape, "reduce",
             fmt::format("x={} axes={} kind={}", name_of(x), fmt::join(axes, ","), kind));
}

}  // namespace shapejit::onnx
