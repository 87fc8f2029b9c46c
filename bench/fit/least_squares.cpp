#include "bench/fit/least_squares.hpp"

#include <cmath>
#include <numeric>
#include <utility>

namespace shapejit::bench {
namespace {

using Matrix = std::vector<Numbers>;

double dot(const Numbers& one, const Numbers& other) {
  return std::inner_product(one.begin(), one.end(), other.begin(), 0.0);
}

/// A row for each parameter.
Matrix derivatives(const Residuals& residuals, const Numbers& at, const Numbers& there) {
  constexpr double kStep = 0.01;
  Matrix rows;
  for (std::size_t i = 0; i < at.size(); ++i) {
    Numbers moved = at;
    moved[i] += kStep;
    Numbers& row = rows.emplace_back(residuals(moved));
    for (std::size_t j = 0; j < row.size(); ++j) row[j] = (row[j] - there[j]) / kStep;
  }
  return rows;
}

/// Of the rows' dot products, with the diagonal raised by a share. That matrix is positive
/// definite, so it needs no pivoting.
Matrix inverse_of_products(const Matrix& rows, double damping) {
  const std::size_t size = rows.size();
  Matrix m(size);
  for (std::size_t i = 0; i < size; ++i) {
    for (const Numbers& row : rows) m[i].push_back(dot(rows[i], row));
    m[i][i] *= 1 + damping;
  }
  for (std::size_t pivot = 0; pivot < size; ++pivot) {
    const double scale = 1 / std::exchange(m[pivot][pivot], 1);
    for (double& element : m[pivot]) element *= scale;
    for (std::size_t i = 0; i < size; ++i) {
      if (i == pivot) continue;
      const double factor = std::exchange(m[i][pivot], 0);
      for (std::size_t j = 0; j < size; ++j) m[i][j] -= factor * m[pivot][j];
    }
  }
  return m;
}

}  // namespace

Solution least_squares(const Residuals& residuals, Numbers start, int iterations) {
  constexpr double kMostDamping = 1e3;
  Solution best{std::move(start), {}};
  Numbers left = residuals(best.parameters);
  Matrix slopes;
  double damping = 0.01;
  for (int iteration = 0; iteration < iterations; ++iteration) {
    slopes = derivatives(residuals, best.parameters, left);
    Numbers gradient;
    for (const Numbers& row : slopes) gradient.push_back(dot(row, left));
    while (damping < kMostDamping) {
      const Matrix inverse = inverse_of_products(slopes, damping);
      Numbers tried = best.parameters;
      for (std::size_t i = 0; i < tried.size(); ++i) tried[i] -= dot(inverse[i], gradient);
      if (Numbers theirs = residuals(tried); dot(theirs, theirs) < dot(left, left)) {
        best.parameters = std::move(tried);
        left = std::move(theirs);
        damping /= 4;
        break;
      }
      damping *= 4;
    }
  }
  const Matrix covariance = inverse_of_products(slopes, 0);
  const double variance = dot(left, left) / static_cast<double>(left.size() - slopes.size());
  for (std::size_t i = 0; i < slopes.size(); ++i)
    best.errors.push_back(std::sqrt(variance * covariance[i][i]));
  return best;
}

}  // namespace shapejit::bench
