// Three ways for a warp to multiply its position's chunk of filters by the patch. Each keeps sums
// for kTileK filters by kTileN images, and takes a function from a depth to its pixel's address.
//
// A chunk's filters have one row of kTileK for each depth, padded with zeros to kPaddedDepth.
#pragma once

#include "templates/cuda/common/ptx_mma.cuh"
#include "templates/cuda/local/local_stages.cuh"

// A lane has 4 filters of up to 8 images. The lanes that are left over share out the depth.
class FmaSums {
 public:
  template <class Pixel>
  DEVICE void add(u32 filters, const Pixel& pixel) {
    constexpr int kUnroll = kImagesPerLane == 8 ? 4 : 8;
    chains_.add_each<kTurns, 1, kUnroll>(sums_, [&](u32 turn) {
      const u32 depth =
          (turn * kWarpsD + share_of_warp()) * kLanesD + threadIdx.x % 32 / kLanesOfTile;
      float w[4], x[kImagesPerLane];
      read_floats<4>(w, filters + depth * kFilterRowBytes + first_filter() * kElementBytes);
      read_floats<kImagesPerLane>(x, pixel(depth) + first_image() * kElementBytes);
#pragma unroll
      for (int i = 0; i < 4 * kImagesPerLane; ++i)
        sums_[i] += w[i / kImagesPerLane] * x[i % kImagesPerLane];
    });
  }

  template <class Visit>
  DEVICE void for_each(const Visit& visit) {
    chains_.collect(sums_);
#pragma unroll
    for (int i = 0; i < 4 * kImagesPerLane; ++i) {
#pragma unroll
      for (int lanes = kLanesOfTile; lanes < 32; lanes *= 2)
        sums_[i] += __shfl_xor_sync(~0U, sums_[i], lanes);
      if (threadIdx.x % 32 < kLanesOfTile)
        visit(first_filter() + i / kImagesPerLane, first_image() + i % kImagesPerLane, sums_[i]);
    }
  }

 private:
  static constexpr int kImagesPerLane = smaller(kTileN, 8);
  static constexpr int kLanesK = kTileK / 4;
  static constexpr int kLanesOfTile = kLanesK * kTileN / kImagesPerLane;
  static constexpr int kLanesD = ceil_div(32, kLanesOfTile);
  static constexpr int kTurns = ceil_div(kPaddedDepth, kLanesD* kWarpsD);

  static DEVICE u32 first_filter() { return threadIdx.x % kLanesK * 4; }
  static DEVICE u32 first_image() { return threadIdx.x % kLanesOfTile / kLanesK * kImagesPerLane; }

  float sums_[4 * kImagesPerLane] = {};
  LayerChains<decltype(sums_), kTurns> chains_;
};

// On tensor cores the filters are the rows, 16 at a time, and the images the columns, 8 at a time.
constexpr int kFilterBands = ceil_div(kTileK, 16);
constexpr int kOctets = ceil_div(kTileN, 8);

// For halves. Both operands have the depth as their rows, which ldmatrix gathers and transposes.
class MmaSums {
 public:
  template <class Pixel>
  DEVICE void add(u32 filters, const Pixel& pixel) {
    const u32 lane = threadIdx.x % 32;
    chains_.add_each<kTurns, 16, 4>(sums_, [&](u32 turn) {
      const u32 depth = (turn * kWarpsD + share_of_warp()) * 16;
      u32 w[kFilterBands][4];
#pragma unroll
      for (int band = 0; band < kFilterBands; ++band) {
        load_matrices<true>(w[band], filters +
                                         (depth + lane / 16 * 8 + lane % 8) * kFilterRowBytes +
                                         band * 32 + lane / 8 % 2 * 16);
      }
      const u32 images = pixel(depth + lane % 16) + (kOctets > 1 ? lane / 16 * 16 : 0);
#pragma unroll
      for (int octet = 0; octet < kOctets; octet += 2) {
        u32 x[4];
        load_matrices<true>(x, images + octet * 16);
#pragma unroll
        for (int i = 0; i < kFilterBands * smaller(kOctets, 2); ++i)
          mma(sums_[i % kFilterBands][octet + i / kFilterBands], w[i % kFilterBands],
              x + i / kFilterBands * 2);
      }
    });
  }

  template <class Visit>
  DEVICE void for_each(const Visit& visit) {
    chains_.collect(sums_);
#pragma unroll
    for (int i = 0; i < kFilterBands * kOctets * 4; ++i) {
      const int band = i / (kOctets * 4), octet = i / 4 % kOctets;
      visit(band * 16 + i % 4 / 2 * 8 + threadIdx.x % 32 / 4,
            octet * 8 + threadIdx.x % 4 * 2 + i % 2, sums_[band][octet][i % 4]);
    }
  }

 private:
  static constexpr int kTurns = ceil_div(kPaddedDepth, 16 * kWarpsD);

  float sums_[kFilterBands][kOctets][4] = {};
  LayerChains<decltype(sums_), 16 * kTurns> chains_;
};

// For f32, as in multiply_mma64.cuh. Rows and columns are numbered so that a lane's are neighbours.
class Mma64Sums {
 public:
  template <class Pixel>
  DEVICE void add(u32 filters, const Pixel& pixel) {
    const u32 row = threadIdx.x % 32 / 4;
#pragma unroll 4
    for (u32 first = 0; first < kPaddedDepth; first += 8 * kWarpsD) {
      float w[2][2 * kFilterBands], x[2][kOctets];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const u32 depth = first + share_of_warp() * 8 + threadIdx.x % 4 * 2 + half;
        read_floats<2 * kFilterBands>(w[half],
                                      filters + depth * kFilterRowBytes + row * kFilterBands * 8);
        read_floats<kOctets>(x[half], pixel(depth) + row * kOctets * 4);
      }
#pragma unroll
      for (int i = 0; i < kFilterBands * kOctets; ++i) {
        const int band = i / kOctets, octet = i % kOctets;
        mma_f64(sums_[band][octet],
                {w[0][2 * band], w[0][2 * band + 1], w[1][2 * band], w[1][2 * band + 1]},
                {x[0][octet], x[1][octet]});
      }
    }
  }

  template <class Visit>
  DEVICE void for_each(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kFilterBands * kOctets * 4; ++i) {
      const int band = i / (kOctets * 4), octet = i / 4 % kOctets;
      visit((threadIdx.x % 32 / 4 * kFilterBands + band) * 2 + i % 4 / 2,
            (threadIdx.x % 4 * 2 + i % 2) * kOctets + octet, float(sums_[band][octet][i % 4]));
    }
  }

 private:
  double sums_[kFilterBands][kOctets][4] = {};
};

using Sums = Either<kTensorCores, Either<kType == kF32, Mma64Sums, MmaSums>, FmaSums>;
