// One thread's share of a search. It reads aligned pieces of 16 bytes, which never reach into
// another page, and looks at the elements only of a piece that gets through the job's filter.
#pragma once

#include <cstring>

#include "kernels/words.cuh"

namespace gdb_torch {

struct alignas(16) Piece {
  Word low, high;
};

constexpr int64_t kPieceBytes = sizeof(Piece);

using Elements = unsigned;  // A bit for each element of a piece.

struct Tally {
  Word count = 0, first = ~Word{0}, last = 0;

  // `position` is that of the piece's first element. Pieces come in rising order.
  __device__ void add(Word position, Elements elements) {
    if (!elements) return;
    if (!count) first = position + __ffs(elements) - 1;
    last = position + 31 - __clz(elements);
    count += __popc(elements);
  }
};

struct Tallies {
  Tally passed, apart;
};

struct Outcome {
  Elements passed, apart;
};

__device__ inline Piece piece_at(const char* place) {
  return *reinterpret_cast<const Piece*>(place);
}

// The 16 bytes at this offset in the job's other memory, which may be aligned differently.
__device__ inline Piece others_piece(const SearchJob& job, int64_t offset) {
  const int skew = reinterpret_cast<Word>(job.other + offset) % kPieceBytes;
  if (!skew) return piece_at(job.other + offset);
  const int64_t middle = offset - skew + kPieceBytes;
  const Piece left = middle > 0 ? piece_at(job.other + middle - kPieceBytes) : Piece{};
  const Piece right = middle < job.end - job.start ? piece_at(job.other + middle) : Piece{};
  const Word first = skew < 8 ? left.low : left.high;
  const Word second = skew < 8 ? left.high : right.low;
  const Word third = skew < 8 ? right.low : right.high;
  const int shift = skew % 8 * 8;
  if (!shift) return {first, second};
  return {first >> shift | second << (64 - shift), second >> shift | third << (64 - shift)};
}

// An element that has the filter's bits becomes zero here, and then the subtraction borrows.
__device__ inline bool gets_through(const SearchJob& job, Piece piece) {
  const Filter& filter = job.filter;
  const Word low = (piece.low & filter.mask) ^ filter.bits;
  const Word high = (piece.high & filter.mask) ^ filter.bits;
  const Word top_bits = filter.ones << (8 * job.width - 1);
  return (((low - filter.ones) & ~low) | ((high - filter.ones) & ~high)) & top_bits;
}

template <typename Bits>
__device__ Outcome test_as(const SearchJob& job, Piece piece) {
  constexpr int kCount = sizeof(Piece) / sizeof(Bits);
  Bits elements[kCount];
  memcpy(elements, &piece, sizeof piece);
  Outcome outcome{};
  for (int at = 0; at < kCount; ++at) {
    if (job.test.passes(elements[at])) outcome.passed |= 1U << at;
    if ((elements[at] & job.test.mask) == job.apart) outcome.apart |= 1U << at;
  }
  return {outcome.passed, job.apart ? outcome.apart : 0};
}

__device__ inline Outcome test(const SearchJob& job, Piece piece) {
  if (job.width == 4) return test_as<uint32_t>(job, piece);
  if (job.width == 2) return test_as<uint16_t>(job, piece);
  if (job.width == 8) return test_as<uint64_t>(job, piece);
  return test_as<uint8_t>(job, piece);
}

__device__ inline Elements without_gaps(const SearchJob& job, Word position, Elements elements) {
  if (job.inner.period == Run{}.period) return elements;
  for (Elements left = elements; left; left &= left - 1) {
    const int at = __ffs(left) - 1;
    const Word in_outer = (position + at) % job.outer.period;
    if (in_outer >= job.outer.length || in_outer % job.inner.period >= job.inner.length) {
      elements &= ~(1U << at);
    }
  }
  return elements;
}

// Gives the offset from which the thread must look closely. Most often nothing gets through, and
// several loads at a time keep the memory busy.
__device__ inline int64_t skip_ahead(const SearchJob& job, int64_t offset, int64_t step) {
  constexpr int kAtATime = 4;
  const int64_t size = job.end - job.start;
  if (job.other || !job.filter.mask) return offset;
  for (; offset < size; offset += kAtATime * step) {
    bool has_any = false;
    for (int at = 0; at < kAtATime; ++at) {
      const int64_t next = offset + at * step;
      has_any |= gets_through(job, piece_at(job.start + (next < size ? next : offset)));
    }
    if (has_any) break;
  }
  return offset;
}

// The threads of a row of blocks share the job between them.
__device__ inline Tallies tally(const SearchJob& job) {
  const int shift = __ffs(static_cast<int>(job.width)) - 1;
  const int64_t size = job.end - job.start;
  const int64_t step = kPieceBytes * gridDim.x * blockDim.x;
  const int64_t lead = reinterpret_cast<Word>(job.start) % kPieceBytes;
  const int64_t own_first = kPieceBytes * thread_in_row() - lead;
  Tallies tallies;
  for (int64_t offset = skip_ahead(job, own_first, step); offset < size; offset += step) {
    Piece piece = piece_at(job.start + offset);
    if (job.other) {
      const Piece others = others_piece(job, offset);
      piece = {piece.low ^ others.low, piece.high ^ others.high};
    }
    if (!gets_through(job, piece)) continue;
    const int64_t position = offset >> shift;
    Elements inside = ~0U;
    if (offset < 0) inside <<= -position;
    if (size - offset < kPieceBytes) inside &= (1U << ((size - offset) >> shift)) - 1;
    const Outcome outcome = test(job, piece);
    const Elements passed = without_gaps(job, position, outcome.passed & inside);
    tallies.passed.add(position, passed & ~outcome.apart);
    tallies.apart.add(position, passed & outcome.apart);
  }
  return tallies;
}

}  // namespace gdb_torch
