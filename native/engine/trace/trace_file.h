// A file that trace records are appended to. The app may close every descriptor and then open files
// of its own, which we must never write to. So our descriptor has a number that the app is unlikely
// to get, and is checked before each write.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "trace.h"

namespace holopool::trace {

class File {
 public:
  explicit File(std::string path, int flags = 0) : path(std::move(path)) { open_again(flags); }
  File(const File&) = delete;
  ~File() {
    if (is_still_open()) close(descriptor_);
  }

  void append(const Record* records, size_t count) {
    if (count && !error && !is_still_open()) open_again(0);
    const char* bytes = reinterpret_cast<const char*>(records);
    for (size_t left = count * sizeof(Record); left && !error;) {
      const ssize_t done = write(descriptor_, bytes, left);
      if (done < 0 && errno != EINTR) error = errno;
      if (done > 0) {
        bytes += done;
        left -= done;
      }
    }
    written += count;
  }

  std::string path;
  uint64_t written = 0;
  int error = 0;  // errno of the call that ended the writing

 private:
  void open_again(int flags) {
    constexpr int kHigh = 900;
    const int low = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0666);
    if (low < 0) {
      error = errno;
      return;
    }
    descriptor_ = fcntl(low, F_DUPFD_CLOEXEC, kHigh);
    if (descriptor_ < 0)
      descriptor_ = low;
    else
      close(low);
    fstat(descriptor_, &identity_);
  }
  bool is_still_open() const {
    struct stat now;
    return !fstat(descriptor_, &now) && now.st_dev == identity_.st_dev &&
           now.st_ino == identity_.st_ino;
  }

  int descriptor_ = -1;
  struct stat identity_{};
};

}  // namespace holopool::trace
