// From finished sums to y: y = act(formula(alpha sum + beta y + bias) + residual) in f32, or for
// 8-bit types as shapejit::Quantization says, with each operation rounded once as on the CPU. The
// prelude defines formula() and activate().
#pragma once

#include "templates/cuda/epilogue/formula_operands.cuh"
#if GENERIC
#include "templates/cuda/epilogue/script.cuh"
#endif

constexpr int kLoadedBytesPerOutput =
    kFormulaBytesPerOutput +
    size_of(kOutType) * ((known_or(kResidual, true) ? 1 : 0) + (known_or(kBeta, 1) != 0 ? 1 : 0));
constexpr int kChannelSlots = kChannelOperands > 0 ? kChannelOperands : 1;
constexpr bool kScaled = kQuantized && kOutType != kS32;

// What the outputs of one channel have in common.
struct Channel {
  Sum bias;
  float scale;
  float operands[kChannelSlots];
};

// A Channel on its way from memory. Nothing waits for the loads until arrived().
struct FetchedChannel {
  FetchedChannel() = default;
  // A channel past the last gets the last one's values.
  DEVICE FetchedChannel(const Operands& op, Index channel) {
    channel = channel < kOutChannels ? channel : kOutChannels - 1;
    if (kBias) bias = op.bias[channel];
    if constexpr (kScaled) w_scale = op.quantization.w_scale[channel];
    fetch_by_channel(FormulaOperands{}, op, channel, operands);
  }

  // The products took x as it is, so its zero point times the sum of the filter comes off here.
  DEVICE Channel arrived(const Operands& op, int filter_sum = 0) const {
    Channel channel{value_of<kBiasType>(bias), __fmul_rn(op.quantization.x_scale, w_scale)};
    if constexpr (kQuantized) channel.bias = bias - op.quantization.x_zero * u32(filter_sum);
    convert_by_channel(FormulaOperands{}, operands, channel.operands);
    return channel;
  }

  u32 bias = 0;
  float w_scale = 0;
  u32 operands[kChannelSlots] = {};
};

// saturate(round_half_even(value / y_scale) + y_zero), in the result's low byte. With the rounded
// reciprocal at hand, a product and two FMAs give the correctly rounded quotient (Markstein's
// division). Both sides are first scaled by a power of two that brings the divisor near 1, so that
// the remainder cannot underflow.
class Quantizer {
 public:
  DEVICE explicit Quantizer(const Quantization& q)
      : power_(__uint_as_float(0x7F000000 - min(bits_of(q.y_scale) & 0x7F800000, 0x7E800000U))),
        divisor_(q.y_scale * power_),
        reciprocal_(__frcp_rn(divisor_)),
        least_((kLeast - q.y_zero) * divisor_),
        most_((kLeast + 255 - q.y_zero) * divisor_),
        zero_(q.y_zero) {}

  DEVICE int operator()(float value) const {
    // Adding it leaves an integer, rounded to even, in the low bits.
    constexpr float kRounder = 0x1.8p23f;
    const float dividend = fminf(fmaxf(value * power_, least_), most_);
    const float rough = __fmul_rn(dividend, reciprocal_);
    const float quotient = fmaf(fmaf(-rough, divisor_, dividend), reciprocal_, rough);
    return bits_of(__fadd_rn(quotient, kRounder)) + zero_;
  }

 private:
  static constexpr int kLeast = kOutType == kS8 ? -128 : 0;

  float power_, divisor_, reciprocal_, least_, most_;
  int zero_;
};

// How many outputs there are from a column of a group on. The last group also has the zeros that
// fill y's last block of channels.
DEVICE Index columns_left(Index group, Index column) {
  return Y::kChannels - column + (kOutPadding > 0 && group == kGroups - 1 ? kOutPadding : 0);
}

// Up to kCount neighbouring channels of one row of y. The residual or an operand may be y, so no
// load can pass a store: making several Outputs before storing any lets their loads overlap.
template <int kCount>
class Outputs {
 public:
  static constexpr int kAccess = smaller(Y::kAccess, kCount);
  using Piece = Vector<kOutType, kAccess>;

  Outputs() = default;
  DEVICE Outputs(const Operands& op, const OutputRow& row, Index channel, Index count)
      : row_(row), channel_(channel), count_(count) {
    operands_.load(op, row, channel, count);
#pragma unroll
    for (int i = 0; i < kCount; i += kAccess) {
      if (i >= count) break;
      if (kResidual) residual_[i / kAccess].load(op.residual + offset(i));
      if (kBeta != 0) old_[i / kAccess].load(op.y + offset(i));
    }
  }

  DEVICE void store(const Operands& op, const Quantizer& quantize, const Sum* sums,
                    const Channel* channels) const {
    deliver(op, quantize, sums, channels,
            [&](int first, const Piece& piece) { piece.store(op.y + offset(first)); });
  }

  // Calls take(first, piece) for each piece that one store could take.
  template <class Take>
  DEVICE void deliver(const Operands& op, const Quantizer& quantize, const Sum* sums,
                      const Channel* channels, const Take& take) const {
#pragma unroll
    for (int first = 0; first < kCount; first += kAccess) {
      if (first >= count_) break;
      Value<kOutType> values[kAccess];
#pragma unroll
      for (int i = first; i < first + kAccess; ++i) {
        const bool is_padding = kOutPadding > 0 && channel_ + i >= kOutChannels;
        values[i - first] = is_padding ? 0 : result(op, quantize, sums[i], channels[i], i);
      }
      take(first, Piece::of(values));
    }
  }

 private:
  DEVICE Index offset(int i) const { return row_.offset + channel_offset<Y>(channel_ + i); }

  DEVICE float through_formula(const Operands& op, float value, const Channel& channel,
                               int i) const {
#if GENERIC
    if (op.script.result == 0) return value;
    return run_script(op.script, op.formula_operands, value, row_.n, channel_ + i, row_.h, row_.w);
#else
    return operands_.apply_formula(value, i, channel.operands);
#endif
  }

  DEVICE Value<kOutType> result(const Operands& op, const Quantizer& quantize, Sum sum,
                                const Channel& channel, int i) const {
    const Value<kOutType> residual = kResidual ? residual_[i / kAccess][i % kAccess] : 0;
    if constexpr (!kQuantized) {
      float value = kAlpha * sum;
      if (kBeta != 0) value += kBeta * old_[i / kAccess][i % kAccess];
      if (kBias) value += channel.bias;
      value = through_formula(op, value, channel, i);
      if (kResidual) value += residual;
      return activate(value);
    } else if constexpr (kOutType == kS32) {
      const int value = u32(sum) + u32(channel.bias) + u32(residual);
      return kActivation != kNoFunction && value < 0 ? 0 : value;  // Only relu is valid.
    } else {
      const Quantization& q = op.quantization;
      float value = __fmul_rn(channel.scale, int(u32(sum) + u32(channel.bias)));
      value = through_formula(op, value, channel, i);
      if (kResidual) {
        value = __fadd_rn(value,
                          kOutType == kF32 ? residual : __fmul_rn(q.r_scale, residual - q.r_zero));
      }
      if constexpr (kOutType == kF32)
        return activate(value);
      else
        return quantize(activate(value));
    }
  }

  OutputRow row_;
  Index channel_, count_;
  OperandRuns<kCount> operands_;
  Piece residual_[kCount / kAccess], old_[kCount / kAccess];
};
