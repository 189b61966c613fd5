// Searches tensors for NaN and Inf. On a GPU the host does not wait: a kernel leaves what it finds
// in a slot, with the input values that made it, since by the time that is read they may be gone.
#pragma once

#include <string>

#include "views.h"

namespace gdb_torch {

constexpr size_t kMostCaptured = 3;

// Element i of the result comes from element i / repeats % count of this input.
struct Source {
  const char* start;
  Word repeats, count, width;
};

// Each place is a position and the upper half of a value's bits. NaN comes before Inf.
struct Found {
  Word nan_count, inf_count;
  Word last_nan;
  Word first, sources[kMostCaptured];  // They are complemented, so that the least is the largest.
  Word unused;

  bool is_any() const { return nan_count || inf_count; }
};

struct Search {  // The kernel reads these words.
  const char *start, *end;
  Word width, infinity;
  Word exponents, lowest_bits;  // Of the exponent of each element in a word.
  Found* found;
  volatile Word* flag;  // In the host's memory. It is set if there is anything in `found`.
  Source sources[kMostCaptured];
};

inline Search search_of(const View& view) {
  const Word infinity = infinity_of(view.type());
  const Word each = view.width == 2 ? 0x0001000100010001 : view.width == 4 ? 0x100000001 : 1;
  return {view.start,      view.start + view.bytes().size, view.width, infinity,
          infinity * each, (infinity & -infinity) * each};
}

inline Word upper_half(const char* element, size_t width) {
  Word bits = 0;
  std::memcpy(&bits, element, width);
  return width == 8 ? bits >> 32 : bits;
}

inline Found search_on_host(const View& view, const Search& search) {
  const Hits either =
      host().scan(view.start, nullptr, view.extent(), view.width, is_not_finite(view));
  if (!either.count) return {};
  const Hits nans = host().scan(view.start, nullptr, view.extent(), view.width, is_nan(view));
  const Word first = nans.count ? nans.first : either.first;
  const Word place = (Word{!nans.count} << 31 | std::min<Word>(first, INT32_MAX)) << 32;
  Found found{nans.count, either.count - nans.count, nans.last};
  found.first = ~(place | upper_half(view.start + first * view.width, view.width));
  for (size_t at = 0; at < kMostCaptured; ++at) {
    const Source& source = search.sources[at];
    if (!source.start) continue;
    found.sources[at] =
        ~(place |
          upper_half(
              source.start + first / source.repeats % source.count * source.width, source.width));
  }
  return found;
}

// Its parameters are a word of the host's, a number to put there, and a Search for each row of
// blocks. It reads aligned pieces of 16 bytes, and looks closely only at one that has a full
// exponent.
constexpr char kSearchSource[] = R"(
.visible .entry NAME(.param .u64 p_progress, .param .u64 p_number,
    .param .align 8 .b8 p_searches[SIZE]) {
  .reg .u64 search, start, end, width, infinity, exponents, lowest, piece, stride, a, b, at, stop;
  .reg .u64 bits, position, key, best, value, nans, infs, last, found, number;
  .reg .u32 block, threads, thread, blocks, row, half;
  .reg .pred skip, is_inf, is2, is4, is8;
  mov.u32 block, %ctaid.x; mov.u32 row, %ctaid.y; mov.u32 threads, %ntid.x;
  mov.u32 thread, %tid.x;  mov.u32 blocks, %nctaid.x;
  cvt.u64.u32 piece, thread;
  mad.wide.u32 piece, block, threads, piece;
  setp.ne.u64 skip, piece, 0;
  ld.param.u64 a, [p_progress]; ld.param.u64 number, [p_number];
  @!skip st.volatile.global.u64 [a], number;
  mov.u64 search, p_searches;
  mad.wide.u32 search, row, 160, search;
  ld.param.u64 start, [search];          ld.param.u64 end, [search + 8];
  ld.param.u64 width, [search + 16];     ld.param.u64 infinity, [search + 24];
  ld.param.u64 exponents, [search + 32]; ld.param.u64 lowest, [search + 40];
  setp.eq.u64 is2, width, 2; setp.eq.u64 is4, width, 4; setp.eq.u64 is8, width, 8;
  and.b64 a, start, -16;
  mad.lo.u64 piece, piece, 16, a;
  mul.wide.u32 stride, blocks, threads;
  shl.b64 stride, stride, 4;
  sub.u64 piece, piece, stride;
  mov.u64 nans, 0; mov.u64 infs, 0; mov.u64 last, 0; mov.u64 best, -1; mov.u64 value, 0;
next_piece:
  add.u64 piece, piece, stride;
  setp.ge.u64 skip, piece, end;
  @skip bra report;
  ld.global.v2.u64 {a, b}, [piece];
  and.b64 a, a, exponents; add.u64 a, a, lowest;
  and.b64 b, b, exponents; add.u64 b, b, lowest;
  or.b64 a, a, b;
  add.u64 b, exponents, lowest;
  and.b64 a, a, b;
  setp.eq.u64 skip, a, 0;
  @skip bra next_piece;
  max.u64 at, piece, start;
  sub.u64 at, at, width;
  add.u64 stop, piece, 16;
  min.u64 stop, stop, end;
next_element:
  add.u64 at, at, width;
  setp.ge.u64 skip, at, stop;
  @skip bra next_piece;
  @is2 ld.global.u16 bits, [at]; @is4 ld.global.u32 bits, [at]; @is8 ld.global.u64 bits, [at];
  sub.u64 a, infinity, 1;
  or.b64 a, a, infinity;
  and.b64 a, a, bits;
  setp.lt.u64 skip, a, infinity;
  @skip bra next_element;
  setp.eq.u64 is_inf, a, infinity;
  sub.u64 position, at, start;
  div.u64 position, position, width;
  min.u64 key, position, 0x7fffffff;
  @is_inf add.u64 infs, infs, 1;
  @is_inf or.b64 key, key, 0x80000000;
  @!is_inf add.u64 nans, nans, 1;
  @!is_inf mov.u64 last, position;
  @is8 shr.u64 bits, bits, 32;
  setp.lt.u64 skip, key, best;
  @skip mov.u64 best, key;
  @skip mov.u64 value, bits;
  bra next_element;
report:
  setp.eq.u64 skip, best, -1;
  @skip ret;
  ld.param.u64 found, [search + 48]; ld.param.u64 a, [search + 56];
  st.volatile.global.u64 [a], 1;
  red.global.add.u64 [found], nans;
  red.global.add.u64 [found + 8], infs;
  red.global.max.u64 [found + 16], last;
  and.b64 position, best, 0x7fffffff;
  shl.b64 key, best, 32;
  or.b64 a, key, value; not.b64 a, a;
  red.global.max.u64 [found + 24], a;
  add.u64 stop, found, 48;
  add.u64 found, found, 24;
  add.u64 search, search, 32;
next_source:
  setp.eq.u64 skip, found, stop;
  @skip bra done;
  add.u64 found, found, 8;
  add.u64 search, search, 32;
  ld.param.u64 at, [search];
  setp.eq.u64 skip, at, 0;
  @skip bra next_source;
  ld.param.u64 a, [search + 8]; ld.param.u64 b, [search + 16]; ld.param.u64 width, [search + 24];
  div.u64 a, position, a;
  rem.u64 a, a, b;
  mad.lo.u64 at, a, width, at;
  setp.eq.u64 is2, width, 2; setp.eq.u64 is8, width, 8;
  @is8 add.u64 at, at, 4;
  @is2 ld.global.u16 bits, [at]; @!is2 ld.global.u32 bits, [at];
  or.b64 a, key, bits; not.b64 a, a;
  red.global.max.u64 [found], a;
  bra next_source;
done:
  membar.sys;
  ret;
})";

// One GPU's searches. Each has a number, which also gives its slot. Hold a lock for every call.
class GpuSearches {
 public:
  static constexpr size_t kSlots = 1 << 13, kMostInALaunch = 24;

  explicit GpuSearches(CudaDevice& device) : device_(device) {
    const CudaDevice::Current current(device.context());
    std::string source = ".version 5.0\n.target sm_60\n.address_size 64\n";
    for (const size_t count : {size_t{1}, kMostInALaunch}) {
      std::string entry = kSearchSource;
      entry.replace(
          entry.find("NAME"), 4, count == 1 ? "gdb_torch_search" : "gdb_torch_search_many");
      source += entry.replace(entry.find("SIZE"), 4, std::to_string(count * sizeof(Search)));
    }
    constexpr unsigned kPortableAndMapped = 3, kDoesNotBlock = 1;
    void* module = nullptr;
    found_ = reinterpret_cast<Found*>(device.allocate(kSlots * sizeof(Found)));
    is_ready = found_ && GDB_TORCH_CUDA("cuModuleLoadData", &module, source.c_str()) &&
        GDB_TORCH_CUDA("cuModuleGetFunction", &for_one_, module, "gdb_torch_search") &&
        GDB_TORCH_CUDA("cuModuleGetFunction", &for_many_, module, "gdb_torch_search_many") &&
        GDB_TORCH_CUDA("cuMemHostAlloc", &shared_, sizeof(Shared), kPortableAndMapped) &&
        GDB_TORCH_CUDA("cuStreamCreate", &own_stream_, kDoesNotBlock) && clear(found_, kSlots);
    if (is_ready) std::memset(const_cast<Shared*>(shared_), 0, sizeof(Shared));
  }

  bool is_ready = false;

  struct Ticket {
    Word number;
    size_t stream;  // Its place among those that have been used.
  };

  // Fewer than kSlots may be unread. They have numbers in a row, and this is the first one's
  // ticket.
  Ticket start(Search* searches, size_t count) {
    constexpr size_t kThreads = 256, kBytesForABlock = 4 * 16 * kThreads, kMostBlocks = 2048;
    void* stream = device_.stream();
    const size_t place = std::find(streams_.begin(), streams_.end(), stream) - streams_.begin();
    if (place == streams_.size()) streams_.push_back(stream);
    Ticket ticket{next_, place};
    size_t largest = 0;
    for (size_t at = 0; at < count; ++at, ++next_) {
      searches[at].found = found_ + next_ % kSlots;
      searches[at].flag = shared_->flags + next_ % kSlots;
      largest = std::max<size_t>(largest, searches[at].end - searches[at].start);
    }
    volatile Word* progress = shared_->progress + std::min(place, kMostStreams);
    void* arguments[] = {&progress, &ticket.number, searches};
    const unsigned blocks = std::min(kMostBlocks / count, largest / kBytesForABlock + 1);
    const CudaDevice::Current current(device_.context());
    GDB_TORCH_CUDA(
        "cuLaunchKernel", count == 1 ? for_one_ : for_many_, blocks, unsigned(count), 1,
        unsigned(kThreads), 1, 1, 0, stream, &arguments[0], nullptr);
    return ticket;
  }

  // Each launch notes its own start, which shows that those before it on its stream have ended.
  bool is_known_to_be_done(Ticket ticket) const {
    return ticket.stream < kMostStreams && shared_->progress[ticket.stream] > ticket.number;
  }

  bool is_done(Ticket ticket) { return device_.is_idle(streams_[ticket.stream]); }

  void wait_for(Ticket ticket) {
    const CudaDevice::Current current(device_.context());
    GDB_TORCH_CUDA("cuStreamSynchronize", streams_[ticket.stream]);
  }

  bool has_found_any(Ticket ticket) const { return shared_->flags[ticket.number % kSlots]; }

  // It must be done.
  Found take(Ticket ticket) {
    const size_t slot = ticket.number % kSlots;
    Found found{};
    if (!shared_->flags[slot]) return found;
    shared_->flags[slot] = 0;
    const CudaDevice::Current current(device_.context());
    GDB_TORCH_CUDA("cuMemcpyDtoHAsync_v2", &found, found_ + slot, sizeof found, own_stream_);
    clear(found_ + slot, 1);
    return found;
  }

 private:
  static constexpr size_t kMostStreams = 255;

  struct Shared {
    Word progress[kMostStreams + 1], flags[kSlots];
  };

  bool clear(Found* first, size_t count) {
    return GDB_TORCH_CUDA("cuMemsetD32Async", first, 0, count * sizeof(Found) / 4, own_stream_) &&
        GDB_TORCH_CUDA("cuStreamSynchronize", own_stream_);
  }

  CudaDevice& device_;
  void *for_one_ = nullptr, *for_many_ = nullptr, *own_stream_ = nullptr;
  Found* found_ = nullptr;
  volatile Shared* shared_ = nullptr;
  std::vector<void*> streams_;
  Word next_ = 1;
};

}  // namespace gdb_torch
