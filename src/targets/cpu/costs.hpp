// The coefficients of the CPU's cost models. Each kind of core has its values in cores/, and
// scripts/fit writes them. Each is in cycles, unless its name or comment says otherwise.
#pragma once

namespace shapejit::cpu {

struct Costs {
  // Memory.
  double l2_byte, l3_byte, memory_byte;  ///< To bring a byte from there, a level nearer.
  double l3_megabytes;                   ///< The part of L3 that one core can count on.
  double exposed;    ///< The share of the lesser of fetching and arithmetic that is not hidden.
  double run_start;  ///< The bytes that could come while a prefetcher finds a new run.
  double stored;     ///< The factor for a byte that is written, and not read.
  double streamed_byte, streamed_run;
  /// An output from L2 that nothing has fetched, in rows that start with a cache line or within
  /// one.
  double awaited_byte, awaited_split_byte;

  double start;  ///< Once for any plan.

  // The micro-kernel.
  double call, tile;
  double load;               ///< When loads are the limit.
  double load_beside;        ///< When they are not: they never issue quite for free.
  double tile_output;        ///< For a vector of floats.
  double crowded_rows;       ///< The factor for rows of A that crowd into one or two sets of L1.
  double folded;             ///< The factor for a tile whose sums are all folded.
  double transposed_output;  ///< For a float that is stored across its vector.

  // Products. A vector that is packed may also be transposed on the way.
  double packed_vector, transposed_vector;
  double driver_start;  ///< Once for a product that is more than one call.
  double blocked_call;
  double packed_b_fetch;     ///< The factor for fetching B in order to pack it.
  double next_b_fetch;       ///< Likewise if the tiles fetch it ahead.
  double reread_b_vector;    ///< For each tile that reads it in place.
  double reread_transposed;  ///< The factor for transposing it there, between multiplications.
  double reread_rows;        ///< The factor for fetching an A in place for each panel.
  double reread_columns;     ///< For a byte of it, if it is transposed.
  double deep_panel;         ///< The factor for a panel that is larger than L1.
  double passing_product, passing_fetch;  ///< Factors.
  double passing_call;
  double passing_held_byte;  ///< For each call, of a block of B that is too large for L1.
  double narrow_item, narrow_output_vector, narrow_transposed_row;
  double dots_fetch, columns_product, columns_fetch;  ///< Factors.
  double dots_call, dots_multiply, dots_sum;
  double dots_copied;  ///< For an element of the vectors, if they must be made contiguous.

  // Convolutions.
  double direct_product;  ///< A factor.
  double direct_call;
  double direct_gaps;  ///< The share that is added for writing only a part of each pixel at a time.
  double staged_run, staged_byte;
  double planar_input_line,
      blocked_input_line;     ///< For a cache line that a tile reads from beyond L1.
  double planar_input_fetch;  ///< The factor for waiting for it from beyond L2.
  double clipped_product;     ///< A factor.
  double partial_sum_byte, planar_partial_sum_byte;
  double winograd_product, winograd_spill, winograd_images, winograd_filters;  ///< Factors.
  /// The share of the filters' fetching that the products hide wholly, in this share of their time.
  double winograd_prefetched, winograd_hiding;
  double winograd_vector, winograd_planar_byte;
  double lanewise_call, lanewise_multiply, lanewise_l2_vector, lanewise_planar_vector;
  double lanewise_gaps;                   ///< The factor for reading only a part of each pixel.
  double planar_product, planar_waiting;  ///< Factors.
  double planar_call, planar_phase, planar_scanline, planar_output_vector;
  double planar_spilled_byte;  ///< Of scratch memory that is larger than L1.
  double plane_float, plane_strided_float, plane_transposed_float;
  double stencil_call, stencil_multiply, stencil_load, stencil_output_vector;
  double stencil_plane;  ///< For a vector of outputs, to turn to another channel that is beyond L1.
  double stencil_fetch;  ///< A factor.
};

}  // namespace shapejit::cpu
