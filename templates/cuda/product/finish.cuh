// Takes a tile's sums through the epilogue, chunk by chunk.
//
// With kSplit > 1 the blocks of a cluster have each summed a part of the reduction. A warp's worth
// of chunks belongs to one of them: the others send it their partial sums through distributed
// shared memory, and it adds them in rank order, so the result has the same bits on every run.
#pragma once

#include "templates/cuda/common/ptx_hopper.cuh"
#include "templates/cuda/epilogue/exchange.cuh"
#include "templates/cuda/product/sectors.cuh"
#include "templates/cuda/product/tile_channels.cuh"

#if CLUSTER_BLOCKS > 1
#define CLUSTER __cluster_dims__(CLUSTER_BLOCKS, 1, 1)
#else
#define CLUSTER
#endif

constexpr u32 kWarpChunks = kChunksPerThread * kWarps;
constexpr u32 kInboxSlotBytes = layout::TileMemory::kInboxSlotBytes;
constexpr u32 kInboxOffset = kMemory.inbox_offset();
constexpr bool kInboxTakesStages = kMemory.inbox_takes_ring();

// A block's inbox must be ready before it is written to: the block has started or, if the inbox
// takes the place of the stages, has done with them.
DEVICE void open_inbox_at_start() {
  if constexpr (kSplit > 1 && !kInboxTakesStages) announce_to_cluster();
}

template <int kCount = kChunk>
DEVICE Outputs<kCount> outputs_at(const Operands& op, const Tile& tile, Place place) {
  const Index row = tile.first_row + place.row;
  const Index column = tile.first_column + place.column;
  const bool row_exists = known_or(Y::kRows, 1) % (kPairedRows * kTileM) == 0 || row < Y::kRows;
  const Index count = Y::kChannels % kTileN == 0 && kOutPadding == 0 && !kOverlaps
                          ? kCount
                          : columns_left(tile.part.group, column);
  OutputRow output_row = OutputRow::of(tile.part, row);
  output_row.offset += tile.slice * kSliceStride;
  return {op, output_row, tile.part.group * Y::kChannels + column, row_exists ? count : 0};
}

DEVICE void finish_own_sums(const Operands& op, const Tile& tile, Accumulators& accumulators,
                            u32 channel_set) {
  constexpr int kRows = 2 * kBands;
  // Enough loads in flight to hide them, in few enough registers.
  constexpr int kBatch = kLoadedBytesPerOutput == 0 || kLoadedBytesPerOutput > 8  ? 1
                         : kChunksPerThread % 4 == 0 && kLoadedBytesPerOutput < 4 ? 4
                                                                                  : 2;
  const Quantizer quantize(op.quantization);
  const u32 warp = threadIdx.x / 32;
  Channel channels[kChunk];
#pragma unroll
  for (int first = 0; first < kChunksPerThread; first += kBatch) {
    Outputs<kChunk> outputs[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      outputs[i] = outputs_at(op, tile, place_of_chunk(warp, first + i));
#pragma unroll
    for (int chunk = first; chunk < first + kBatch; ++chunk) {
      if (chunk % kRows == 0) {
        TileChannels::read(channel_set, place_of_chunk(warp, chunk).column, channels);
      }
      Sum sums[kChunk];
      accumulators.read_chunk(chunk, sums);
      outputs[chunk - first].store(op, quantize, sums, channels);
    }
  }
}

// For a y whose stores are narrower than a chunk.
DEVICE void finish_exchanged_sums(const Operands& op, const Tile& tile, Accumulators& accumulators,
                                  u32 channel_set) {
  constexpr int kWidth = smaller(Y::kAccess, 4);
  using Lanes = Exchange<32, kWidth>;
  constexpr int kBatch = kLoadedBytesPerOutput > 0 && kLoadedBytesPerOutput <= kWidth * 2 ? 2 : 1;
  const Lanes exchange(kWarpRoomsOffset);
  const Quantizer quantize(op.quantization);
  const auto place = [&](int chunk, int pass) {
    const Place corner = corner_of_chunks(threadIdx.x / 32, chunk);
    return Place{int(corner.row + Lanes::row(pass)), int(corner.column + Lanes::column(pass))};
  };
  Channel channels[kWidth];
#pragma unroll
  for (int first = 0; first < kChunksPerThread; first += kBatch) {
    Outputs<kWidth> outputs[kBatch][Lanes::kPasses];
#pragma unroll
    for (int i = 0; i < kBatch * Lanes::kPasses; ++i) {
      outputs[i / Lanes::kPasses][i % Lanes::kPasses] =
          outputs_at<kWidth>(op, tile, place(first + i / Lanes::kPasses, i % Lanes::kPasses));
    }
#pragma unroll
    for (int chunk = first; chunk < first + kBatch; ++chunk) {
      if (chunk % (2 * kBands) == 0)
        TileChannels::read(channel_set, place(chunk, 0).column, channels);
      __syncwarp();
#pragma unroll
      for (int run = 0; run < kChunk / kRun; ++run) {
        Sum own[kRun];
        accumulators.read_run(chunk, run, own);
        exchange.put(lane_of_sums() / 4, column_of_run(run), own);
      }
      __syncwarp();
      Sum sums[Lanes::kPasses][kWidth];
#pragma unroll
      for (int pass = 0; pass < Lanes::kPasses; ++pass) exchange.take(pass, sums[pass]);
#pragma unroll
      for (int pass = 0; pass < Lanes::kPasses; ++pass)
        outputs[chunk - first][pass].store(op, quantize, sums[pass], channels);
    }
  }
}

// A warp has all of the tile's columns.
DEVICE void finish_in_sectors(const Operands& op, const Tile& tile, Accumulators& accumulators,
                              u32 channel_set) {
  constexpr bool kReadsOperands =
      kLoadedBytesPerOutput > 0 || FormulaOperands::kCount > kChannelOperands;
  const Quantizer quantize(op.quantization);
  const u32 warp = threadIdx.x / 32;
#pragma unroll
  for (int first = 0; first < 2 * kBands; ++first) {
    const int row = corner_of_chunks(warp, first).row;
    const SectorRows rows(op, tile, tile.first_row + row);
    const u32 own_row = rows.place_of_row(lane_of_sums() / 4);
    __syncwarp();
#pragma unroll
    for (int run = 0; run < kChunksPerRow * kChunk / kRun; ++run) {
      const int across = run * kRun / kChunk;
      const int column = across * 32 + column_of_run(run % (kChunk / kRun));
      Channel channels[kRun];
      TileChannels::read(channel_set, column, channels);
      Sum sums[kRun];
      accumulators.read_run(first + across * 2 * kBands, run % (kChunk / kRun), sums);
      // Outputs that do not exist need only be kept from loading, and from the next row's room.
      const auto outputs =
          kReadsOperands
              ? outputs_at<kRun>(op, tile, {int(row + lane_of_sums() / 4), column})
              : Outputs<kRun>(op, {}, 0, SectorRows::kIsOneRun ? Y::kChannels - column : kRun);
      outputs.deliver(op, quantize, sums, channels, [&](int i, const Outputs<kRun>::Piece& piece) {
        piece.store(&in_shared<u8>(own_row + (column + i) * size_of(kOutType)));
      });
    }
    __syncwarp();
    rows.store();
  }
}

// A generic epilogue has every option in it, and a formula may be long. Unrolled, either would take
// the compiler many seconds.
DEVICE void finish_in_a_loop(const Operands& op, const Tile& tile, Accumulators& accumulators,
                             u32 channel_set) {
  Sum sums[kChunksPerThread][kChunk];
#pragma unroll
  for (int chunk = 0; chunk < kChunksPerThread; ++chunk)
    accumulators.read_chunk(chunk, sums[chunk]);
  const Quantizer quantize(op.quantization);
#pragma unroll 1
  for (int chunk = 0; chunk < kChunksPerThread; ++chunk) {
    const Place place = place_of_chunk(threadIdx.x / 32, chunk);
    Channel channels[kChunk];
    TileChannels::read(channel_set, place.column, channels);
    outputs_at(op, tile, place).store(op, quantize, sums[chunk], channels);
  }
}

DEVICE void finish_cluster_sums(const Operands& op, const Tile& tile, Accumulators& accumulators,
                                u32 channel_set) {
  constexpr u32 kSecondHalf = kInboxSlotBytes / 2;
  const u32 rank = blockIdx.x % kSplit;
  const u32 warp = threadIdx.x / 32;
  const u32 inboxes = shared_memory() + kInboxOffset + threadIdx.x % 32 * 16;
  const auto inbox = [&](u32 item, u32 sender) {
    return inboxes + (item / kSplit * kSplit + sender) * kInboxSlotBytes;
  };

  if constexpr (kInboxTakesStages) publish_to_cluster();
  wait_for_cluster();
#pragma unroll
  for (int chunk = 0; chunk < kChunksPerThread; ++chunk) {
    const u32 item = chunk * kWarps + warp;
    Sum sums[kChunk];
    accumulators.read_chunk(chunk, sums);
    u32 words[kChunk];
#pragma unroll
    for (int i = 0; i < kChunk; ++i) words[i] = bits_of(sums[i]);
    store_to_peer(item % kSplit, inbox(item, rank), words);
    store_to_peer(item % kSplit, inbox(item, rank) + kSecondHalf, words + 4);
  }
  publish_to_cluster();
  wait_for_cluster();

  const Quantizer quantize(op.quantization);
#pragma unroll
  for (u32 first = 0; first < kWarpChunks; first += kWarps * kSplit) {
    const u32 item = first + warp * kSplit + rank;
    if (item >= kWarpChunks) break;
    const Place place = place_of_chunk(item % kWarps, item / kWarps);
    const Outputs<kChunk> outputs = outputs_at(op, tile, place);
    Sum sums[kChunk] = {};
#pragma unroll
    for (int sender = 0; sender < kSplit; ++sender) {
      u32 words[kChunk];
      load_shared<4>(words, inbox(item, sender));
      load_shared<4>(words + 4, inbox(item, sender) + kSecondHalf);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) sums[i] += sum_of(words[i]);
    }
    Channel channels[kChunk];
    TileChannels::read(channel_set, place.column, channels);
    outputs.store(op, quantize, sums, channels);
  }
}

// A block that has several tiles counts them in `turn`: with two sets of channels, one barrier to a
// tile is enough.
DEVICE void finish(const Operands& op, const Tile& tile, const TileChannels& channels,
                   Accumulators& accumulators, u32 turn = 0) {
  const u32 channel_set = shared_memory() + kChannelOffset + turn % 2 * kChannelSetBytes;
  channels.publish(op, channel_set);
  if constexpr (kSplit > 1) {
    finish_cluster_sums(op, tile, accumulators, channel_set);
  } else {
    if constexpr (kUsesChannels) sync_first_threads<kThreads>();
    constexpr bool kLoops = kGeneric || kFormulaOperations * kChunksPerThread > 1024;
    if constexpr (kStoresSectors) {
      finish_in_sectors(op, tile, accumulators, channel_set);
    } else if constexpr (kLoops) {
      finish_in_a_loop(op, tile, accumulators, channel_set);
    } else if constexpr (kExchanges) {
      finish_exchanged_sums(op, tile, accumulators, channel_set);
    } else {
      finish_own_sums(op, tile, accumulators, channel_set);
    }
  }
}
