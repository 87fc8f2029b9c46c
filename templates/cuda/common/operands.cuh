// The arguments of every kernel, and where the operands' elements are.
//
// The prelude has a struct of constants for each of A (x), B (the weights) and Y, written by
// src/targets/gpu/view.cpp. Each is a matrix whose rows are the windows of some images, and whose
// columns run over the taps of a window and then the channels. A plain matrix has images of one
// pixel. Volumes have a depth besides.
#pragma once

#include "templates/cuda/common/elements.cuh"

using layout::Quantization;

struct NoScript {};

struct Operands : layout::Arguments<Element, Bits<kBiasType>, Bits<kOutType>> {
  // Four bytes of what A's padding stands for.
  DEVICE u32 padding() const { return kQuantized ? (quantization.x_zero & 0xFF) * 0x01010101U : 0; }

  Either<kGeneric, layout::Script, NoScript> script;
};

// One of the independent products: a group of channels, of one matrix of a batch or of one image
// that has its own filters.
struct Part {
  Index sample, group;
};

template <class View>
DEVICE Index offset_of(const Part& part) {
  return View::kOrigin + part.sample * View::kSampleStride + part.group * View::kGroupStride;
}

template <class View>
DEVICE Index channel_offset(Count channel) {
  return Index(channel / View::kBlock) * View::kStrideC + Index(channel % View::kBlock);
}

template <class View>
DEVICE bool in_image(Index h, Index w) {
  return !View::kOverhangs || (Count(h) < View::kHeight && Count(w) < View::kWidth);
}

template <class View>
DEVICE bool in_depth(Index d) {
  return !View::kIsOfVolumes || !View::kOverhangs || Count(d) < View::kDepth;
}

// A row's window: its first corner, which may be in the padding.
template <class View>
struct Row {
  Row() = default;
  DEVICE explicit Row(Count row) {
    const Count per_image = View::kGridH * View::kGridW;
    const Count slice = View::kHasOneImage && View::kGridD == 1 ? 0 : row / per_image;
    const Count pixel = known_or(View::kGridH, 0) == 1 && known_or(View::kGridW, 0) == 1
                            ? 0
                            : row - slice * per_image;
    image = View::kHasOneImage ? 0 : slice / View::kGridD;
    front = View::kIsOfVolumes
                ? Index(slice - image * View::kGridD) * View::kStepD - View::kPadFront
                : 0;
    // Where the width is given at run time, this saves a division.
    const Count down = known_or(View::kGridH, 0) == 1 ? 0 : pixel / View::kGridW;
    top = Index(down) * View::kStepH - View::kPadTop;
    left = Index(pixel - down * View::kGridW) * View::kStepW - View::kPadLeft;
    offset = View::kEvenRows
                 ? Index(row) * View::kRowStride - View::kPadTop * View::kStrideH -
                       View::kPadLeft * View::kStrideW - View::kPadFront * View::kStrideD
                 : image * View::kStrideN + front * View::kStrideD + top * View::kStrideH +
                       left * View::kStrideW;
  }

  Index image, front, top, left, offset;
};

constexpr int kStepDepth = kLineBytes / kElementBytes;

// A position in the reduction, in which every tap has kTapDepth places for its channels.
template <class View>
struct Tap {
  DEVICE Tap(Count step, Count within, Index group) {
    const Count steps_per_tap = (kTapDepth - 1) / kStepDepth + 1;
    const Count position = step * kStepDepth + within;
    Count tap = 0;
    channel = position;
    if (View::kTaps > 1 && known_or(kTapDepth, 1) % kStepDepth == 0) {
      // The same for the whole block, which the compiler sees only in this form.
      tap = step / steps_per_tap;
      channel = step % steps_per_tap * kStepDepth + within;
    } else if (known_or(View::kTaps, kMany) > 1) {
      tap = position / kTapDepth;
      channel = position % kTapDepth;
    }
    exists = (View::kTaps * kTapDepth % kStepDepth == 0 || position < View::kTaps * kTapDepth) &&
             (View::kChannels == kTapDepth || channel < View::kChannels);
    aim(tap, group);
  }

  // Where taps have no spare places.
  static DEVICE Tap at(Count position, Index group) {
    Tap own;
    own.exists = true;
    own.channel = position % View::kChannels;
    own.aim(position / View::kChannels, group);
    return own;
  }

  DEVICE bool is_in(const Row<View>& row) const {
    return exists && in_depth<View>(row.front + deep) &&
           in_image<View>(row.top + down, row.left + across);
  }

  bool exists;
  Index channel, deep, down, across, offset;

 private:
  Tap() = default;

  DEVICE void aim(Count tap, Index group) {
    deep = 0;
    if constexpr (View::kKernelD > 1) {
      constexpr Count kOfAPlane = View::kTaps / View::kKernelD;
      deep = tap / kOfAPlane * View::kDilationD;
      tap %= kOfAPlane;
    }
    down = tap / View::kKernelW * View::kDilationH;
    across = tap % View::kKernelW * View::kDilationW;
    offset = deep * View::kStrideD + down * View::kStrideH + across * View::kStrideW +
             channel_offset<View>(group * View::kGroupChannels + channel);
  }
};

// Like copy_async, with any word as the padding.
template <int kBytes, bool kZeros, Fetch kFetch = Fetch::plain>
DEVICE void copy_or_pad(u32 to, const Element* from, bool valid, u32 padding) {
  if (kZeros || valid) {
    copy_async<kBytes, kFetch>(to, from, valid);
  } else {
    store_shared(to, Vector<kS32, kBytes / 4>::filled(padding).words);
  }
}
