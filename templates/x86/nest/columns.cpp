#include "templates/x86/nest/columns.hpp"

#include "templates/x86/nest/statistics.hpp"
#include "templates/x86/nest/walker.hpp"

namespace shapejit::x86 {
namespace {

class ColumnsEmitter {
 public:
  ColumnsEmitter(Assembler& a, const NestBlock& block, ColumnPass pass, int64_t plane_floats)
      : a_(a),
        block_(block),
        rows_(block.nest.loops.back()),
        pass_(pass),
        plane_floats_(plane_floats),
        walker_(a, block) {}

  std::size_t emit() {
    return walker_.function([&] { pass_ == ColumnPass::results ? write_results() : reduce(); });
  }

 private:
  bool is_softmax() const { return block_.nest.kind == Nest::Kind::softmax; }

  Xbyak::Address at(ColumnPlane plane, const Spot& spot) {
    return a_.at(walker_.elements(kSideView, spot).first + plane * plane_floats_ * kFloatBytes);
  }

  Vectors distances_at(const Spots& spots) {
    Vectors terms = walker_.load_x(spots);
    for (std::size_t i = 0; i < spots.size(); ++i)
      a_.vsub(terms[i], terms[i], at(kPivots, spots[i]));
    if (is_softmax()) exponentiate(a_, terms);
    return terms;
  }

  /// A chain's rows lie far apart, as one core gets more from memory in several streams.
  void reduce() {
    const int64_t spread = std::max<int64_t>(rows_.extent / kRowsOfAColumnChain, 1);
    Loop chains = rows_;
    chains.extent = spread;
    Loop chain = rows_;
    for (int64_t& stride : chain.strides) stride *= spread;
    chain.extent = std::min(rows_.extent, kRowsOfAColumnChain);
    walker_.walk({&chains, 1}, [&] { reduce_chains(0, chain); });
    Loop rest = rows_;
    rest.extent -= spread * chain.extent;
    if (rest.extent > 0) reduce_chains(rows_.extent - rest.extent, rest);
  }

  void reduce_chains(int64_t first_row, const Loop& chain) {
    walker_.for_vectors(block_.lanes(), kCacheLine / a_.vector_bytes(), [&](const Spots& spots) {
      for (const Spot& spot : spots) reduce_chain(spot.moved(rows_, first_row), chain);
    });
  }

  void reduce_chain(const Spot& top, const Loop& chain) {
    const Combine how = pass_ != ColumnPass::maxima ? Combine::add
                        : is_softmax()              ? Combine::max_of_numbers
                                                    : Combine::max;
    const bool takes_distances = pass_ == ColumnPass::moments || pass_ == ColumnPass::exponentials;
    Vectors sums;
    while (sums.size() < (pass_ == ColumnPass::moments ? 2U : 1U))
      sums.push_back(identity_of(a_, how));
    const int64_t together = registers_of(a_.isa()) / 4;
    for (int64_t first = 0; first < chain.extent; first += together) {
      Spots spots;
      for (int64_t row = first; row < std::min(first + together, chain.extent); ++row)
        spots.push_back(top.moved(chain, row));
      for (const Vector& term : takes_distances ? distances_at(spots) : walker_.load_x(spots)) {
        if (pass_ == ColumnPass::moments) a_.vfmadd231(sums[1], term, term);
        combine(a_, how, sums[0], term);
      }
    }
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const ColumnPlane plane = i == 0 ? kFirstSums : kSecondSums;
      const Vector earlier = a_.vector();
      a_.vmovups(earlier, at(plane, top));
      combine(a_, how, sums[i], earlier);
      a_.vmovups(at(plane, top), sums[i]);
    }
  }

  Vectors normalized_at(const Spots& spots) {
    walker_.fetch_ahead(kViewOfX, spots);
    Vectors values = distances_at(spots);
    for (std::size_t i = 0; i < spots.size(); ++i) {
      if (block_.nest.kind == Nest::Kind::layer)
        a_.vsub(values[i], values[i], at(kFirstSums, spots[i]));
      a_.vmul(values[i], values[i], at(kSecondSums, spots[i]));
    }
    return values;
  }

  Vectors reduced_at(const Spots& spots) {
    Vectors values;
    for (const Spot& spot : spots)
      a_.vmovups(values.emplace_back(a_.vector()), at(kFirstSums, spot));
    return values;
  }

  void write_results() {
    const bool normalizes = block_.nest.normalizes();
    walker_.walk({&rows_, normalizes ? 1U : 0U}, [&] {
      walker_.for_vectors(block_.lanes(), registers_of(a_.isa()) / 4, [&](const Spots& spots) {
        walker_.finish(normalizes ? normalized_at(spots) : reduced_at(spots), spots);
      });
    });
  }

  Assembler& a_;
  const NestBlock& block_;
  const Loop& rows_;
  ColumnPass pass_;
  int64_t plane_floats_;
  NestWalker walker_;
};

}  // namespace

std::size_t emit_columns(Assembler& a, NestBlock block, ColumnPass pass, int64_t plane_floats) {
  block.nest.loops.rbegin()[1].strides[kSideView] = 1;
  return ColumnsEmitter(a, block, pass, plane_floats).emit();
}

}  // namespace shapejit::x86
