// A file that is written through a mapping, so that all of it is there after a kill.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>

#include "abi/words.h"

namespace gdb_torch::record {

// It keeps no descriptor, since the program may close any. Its end is padded with zeros.
class GrowingFile {
 public:
  // A forked child leaves its parent's file as it is.
  void start(std::string path) {
    unmap();
    path_ = std::move(path);
    size_ = 0;
  }

  size_t size() const { return size_; }

  // Returns the room for so many more bytes. If there is none, it is null and `errno` says why.
  char* extend(size_t count) {
    if (size_ + count > window_offset_ + window_.size && !move_window(count)) return nullptr;
    char* room = window_.start + (size_ - window_offset_);
    size_ += count;
    return room;
  }

  void finish() {
    unmap();
    [[maybe_unused]] const int ignored = truncate(path_.c_str(), static_cast<off_t>(size_));
  }

 private:
  // The blocks are taken first, because a write to a mapping on a full disk would be fatal.
  bool move_window(size_t count) {
    constexpr size_t kPage = 4096, kLeast = 1 << 16, kMost = 1 << 22;
    unmap();
    const size_t start = size_ / kPage * kPage;
    const size_t size = size_ - start + count + std::clamp(size_, kLeast, kMost);
    const int file = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0) return false;
    const auto offset = static_cast<off_t>(start);
    int error = EINTR;
    while (error == EINTR) error = posix_fallocate(file, offset, static_cast<off_t>(size));
    void* mapped = MAP_FAILED;
    if (!error) mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
    if (!error) error = errno;
    close(file);
    errno = error;
    if (mapped == MAP_FAILED) return false;
    window_ = {static_cast<char*>(mapped), size};
    window_offset_ = start;
    return true;
  }

  void unmap() {
    if (window_.start) munmap(window_.start, window_.size);
    window_ = {};
    window_offset_ = 0;
  }

  std::string path_;
  size_t size_ = 0, window_offset_ = 0;
  Bytes window_{};
};

}  // namespace gdb_torch::record
