// The coefficients of the GPU's cost models for products, convolutions and transposes. scripts/fit
// writes their values to cards/. Each is in SM cycles for one of the things that it names, unless
// its comment says otherwise.
//
// Some names mean the same in every group. `start` counts once for a kernel. A latency holds up one
// block, where other costs keep the SM's pipes in use. `memory` is the factor for the time of the
// kernel's bytes at the card's full rate, and `overlap` the power for overlapped(). `run_start` is
// the bytes that memory could move while it finds a new run.
#pragma once

namespace shapejit::gpu {

struct Costs {
  double output, quantized_output, store;
  double split_sector;  ///< In bytes of memory.
  /// L2 has a small workspace, so only this share of its bytes counts. It grows to all of them over
  /// so many megabytes.
  double cached_share, cached_megabytes;

  struct OfMethod {
    double start, tile_latency, step_latency, load_latency, step;
    double product;      ///< The factor for a step's multiplications.
    double exposed;      ///< The share of those that one block cannot hide behind its own loads.
    double accumulator;  ///< The latency for each of a thread's sums.
    double output;       ///< The factor for the epilogue.
    double memory, split_sector;  ///< Factors.
  } fma, mma64, mma, wgmma, streamed;

  /// For all of those methods.
  struct {
    double fma_rows;            ///< The factor for that method's multiplications.
    double load_overlap;        ///< Of a step's loads and multiplications.
    double fma_load, mma_load;  ///< A line that a warp reads from shared memory.
    double gathered_line, bulk_line, filled_line, request;
    double split_line;                     ///< The further requests of a line that straddles two.
    double narrow_access, element_access;  ///< Factors for a gathered line.
    double realigned_line, l1_filled;
    double bounds_check, windows;  ///< Factors for a line of A.
    double multicast;              ///< The factor for a line that a pair of blocks shares.
    double pair_ramp;  ///< A kernel that multiplies for this long has half of that gain.
    double pair_window, pair_start, pair_step, pair_latency;
    double cluster_latency, cluster_block, partial_sum;
    double shuffled_output, exchanged_output, sectors_output, total_in_memory;
    double narrow_store;                                         ///< A latency.
    double epilogue_latency, quantized_latency, gather_latency;  ///< Factors.
    double sectors_latency, block, run_start;
    /// For gathering blocks that share an SM, and for one that has it alone; likewise with TMA.
    double overlap, lone_overlap, streamed_overlap, lone_streamed_overlap;
  } tiled;

  struct {
    double start, block_latency, batch_latency, warp, line, fma_row, fma, memory, overlap;
  } skinny;

  struct {
    double start, block, warp, block_latency, load_latency, step_latency, instruction_latency;
    double piece, request, load, fma, output, run_start, memory, overlap;
  } thin;

  struct {
    double start, filter_byte, tile_latency, elements_latency, product_latency, output_latency;
    double mma, load, async_unit, element;
    double output, quantized_output;  ///< Factors for the epilogue.
    double memory;
    double spilled;  ///< The factor for a loop that runs out of registers.
  } few_channels;

  struct {
    double start, load_latency, instruction_latency;
    double thread, load, loaded_byte;  ///< In instructions.
    double integer, issue, output;     ///< Factors.
    double stored_line, line, memory, overlap;
  } channelwise;

  struct {
    double start, block, load_latency, instruction_latency, pixel_latency;
    double fma, input, weight, check, output, memory, overlap;
  } planar;

  struct {
    double start, latency, run_piece, element, memory;
  } align_rows;

  struct {
    double start, latency, term_latency, term, output, memory;
  } add_sums;

  // Transposes.
  struct OfWay {
    double start, latency, pass, access, read, memory;
  } direct, staged, throttled, prefetched, by_words, by_wide_words;

  /// In bytes: what a run costs beyond its own, and more if it starts within a sector or a line, or
  /// has a page to itself.
  struct {
    double run, split_sector, split_line, page;
  } x_runs, y_runs;

  struct {
    double early_gain, tile, scattered_read, odd_read;
    double word;  ///< In accesses: what by_words.cu takes to find a piece or a word.
    /// Prefetched lines take room in L2 from the lines of y that are still being put together.
    double crowding;
    /// Of the bytes that two overlapping tiles both move, L2 serves the rest.
    double overlap_share;
    double tail_byte, tail_pass;  ///< The last tiles run with the GPU half empty.
    double overlap;
  } transpose;

  // The operation `linear`. Most are for one line of the reduction.
  struct OfLinearMethod {
    double band, product, token_read, widened_band;
    double promoted, scaled;  ///< A sum of fp8, without scales for its line, and with them.
    double line_latency, step_latency;
    double product_latency, scalar_latency;  ///< Factors for a warp's share of those cycles.
    double output;
  } linear_mma, linear_wgmma, linear_tokens_first;

  struct {
    double early_start, start, lone_start, tile, step, weight_line, token_line;
    double gathered, short_groups, zeros;  ///< Factors.
    double sum, remote_sum;                ///< One of a slice's, in its own block or in another.
    double load_latency, block_latency, cluster_latency, cluster_block;
    double finish_latency;  ///< The factor for a thread's share of those cycles.
    double memory, pipe_overlap, latency_overlap, overlap;
  } linear;
};

/// Only the fitter changes them.
Costs& costs();

}  // namespace shapejit::gpu
