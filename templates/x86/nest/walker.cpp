#include "templates/x86/nest/walker.hpp"

#include "templates/x86/evaluate.hpp"

namespace shapejit::x86 {

Spot Spot::moved(const Loop& loop, int64_t turns) const {
  Spot spot = *this;
  for (int view = 0; view < kMostViews; ++view) spot.offsets[view] += turns * loop.strides[view];
  return spot;
}

void NestWalker::with_enough_registers(const std::function<void()>& body) {
  if (std::ssize(registers_) > block_.nest.views()) {
    body();
    return;
  }
  a_.with_register([&](const Xbyak::Reg64& taken) {
    registers_.push_back(taken);
    with_enough_registers(body);
  });
}

std::size_t NestWalker::function(const std::function<void()>& body) {
  return a_.function([&] {
    with_enough_registers([&] {
      a_.mov(a_.rax, a_.rdi);
      for (int view = 0; view < block_.nest.views(); ++view)
        a_.mov(registers_[view], a_.ptr[a_.rax + view * sizeof(void*)]);
      body();
    });
  });
}

void NestWalker::for_parts(const Loop& loop, int64_t part,
                           const std::function<void(int64_t)>& body) {
  std::vector<Step> steps;
  for (int view = 0; view < block_.nest.views() && part < loop.extent; ++view)
    steps.push_back(
        {registers_[view], part * loop.strides[view] * size_of(block_.nest.types[view])});
  a_.for_parts(loop.extent, part, steps, body);
}

void NestWalker::walk(std::span<const Loop> loops, const std::function<void()>& body) {
  if (loops.empty()) {
    body();
  } else {
    for_parts(loops.front(), 1, [&](int64_t /*size*/) { walk(loops.subspan(1), body); });
  }
}

void NestWalker::for_vectors(const Loop& loop, int vectors,
                             const std::function<void(const Spots&)>& body) {
  for_parts(loop, int64_t{vectors} * a_.lanes(), [&](int64_t size) {
    Spots spots;
    for (int64_t first = 0; first < size; first += a_.lanes()) {
      const auto count = static_cast<int>(std::min<int64_t>(a_.lanes(), size - first));
      spots.push_back(Spot{.count = count}.moved(loop, first));
    }
    body(spots);
  });
}

Elements NestWalker::elements(int view, const Spot& spot) const {
  const DType dtype = block_.nest.types[view];
  const Xbyak::Reg64& base = view == kViewOfX && block_.lookup ? moved_x() : registers_[view];
  return {{base, spot.offsets[view] * size_of(dtype)}, lanes_.strides[view], spot.count, dtype};
}

void NestWalker::look_up(const Spot& spot) {
  if (!block_.lookup) return;
  const Elements index = elements(kSideView, spot);
  if (index.dtype == DType::s64) {
    a_.mov(moved_x(), a_.qword[a_.address(index.first)]);
  } else {
    a_.movsxd(moved_x(), a_.dword[a_.address(index.first)]);
  }
  if (block_.lookup->rows != 0) {
    a_.lea(a_.rax, a_.at({moved_x(), block_.lookup->rows}));
    a_.test(moved_x(), moved_x());
    a_.cmovs(moved_x(), a_.rax);
  }
  a_.mov(a_.rax, block_.lookup->stride * size_of(block_.nest.types[kViewOfX]));
  a_.imul(moved_x(), a_.rax);
  a_.add(moved_x(), registers_[kViewOfX]);
}

Vector NestWalker::load_beside(const Spot& spot, int64_t further) {
  Elements side = elements(kSideView, spot);
  side.first.offset += further * kFloatBytes;
  side.dtype = DType::f32;
  return load_as_floats(a_, side);
}

Vector NestWalker::load_permuted(const Spot& spot) {
  look_up(spot);
  const Lookup& lookup = block_.lookup.value();
  const Vector places = load_beside(spot, lookup.places);
  const Pointer source = elements(kViewOfX, spot).first;
  Vector all = a_.vector();
  a_.vpermps(all, places, a_.at(source));
  for (int vector = 1; vector < lookup.source_vectors; ++vector) {
    const auto last_before = a_.constant_words(std::vector(a_.lanes(), vector * a_.lanes() - 1U));
    const Pointer part = source + int64_t{vector} * a_.vector_bytes();
    if (a_.is_avx512()) {
      a_.vpcmpgtd(a_.k2, places, last_before);
      a_.vpermps(Xbyak::Ymm(all) | a_.k2, places, a_.at(part));
    } else {
      const Vector are_here = a_.vector();
      const Vector here = a_.vector();
      a_.vpcmpgtd(are_here, places, last_before);
      a_.vpermps(here, places, a_.at(part));
      a_.vblendvps(all, all, here, are_here);
    }
  }
  return all;
}

Vector NestWalker::load_x(const Spot& spot) {
  return block_.lookup && block_.lookup->source_vectors > 0 ? load_permuted(spot)
                                                            : load(kViewOfX, spot);
}

Vectors NestWalker::load_x(const Spots& spots) {
  Vectors all;
  for (const Spot& spot : spots) all.push_back(load_x(spot));
  return all;
}

void NestWalker::fetch_ahead(int view, const Spots& spots) {
  if (block_.lookahead[view] == 0 || lanes_.strides[view] != 1) return;
  for (const Spot& spot : spots) {
    const Elements own = elements(view, spot);
    if (own.first.offset % kCacheLine == 0)
      a_.prefetcht0(a_.at(own.first + block_.lookahead[view] * size_of(own.dtype)));
  }
}

void NestWalker::finish(Vectors values, const Spots& spots) {
  for (int view = kFirstOperandView; view < block_.nest.views(); ++view) fetch_ahead(view, spots);
  if (!block_.streams) fetch_ahead(kViewOfY, spots);
  if (block_.formula != nullptr) {
    evaluate_each(a_, *block_.formula, values, [&](std::size_t index, int number) {
      return load(kFirstOperandView + number, spots[index]);
    });
  }
  for (std::size_t i = 0; i < spots.size(); ++i) {
    const Elements y = elements(kViewOfY, spots[i]);
    if (block_.streams && y.count == a_.lanes()) {
      a_.vmovntps(a_.at(y.first), values[i]);
    } else {
      store_floats_as(a_, std::move(values[i]), y);
    }
  }
}

}  // namespace shapejit::x86
