// Keeps a trace's latest events in a file of bounded size. Once the file is half full, events also
// go to a second file. That one begins with all that a reader needs to start there, and replaces
// the first when the first is full. So the file is a whole trace at every moment, and nothing is
// ever copied or read back.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "trace_file.h"

namespace holopool::trace {

std::vector<Record> records_of_note(const std::string& line);

class Ring {
 public:
  Ring(const Record& header, uint64_t limit) : header_(header), limit_(limit) {}

  void note(const std::string& subject, const std::string& line);
  // The records of one note come in one call. `file` may be replaced.
  void append(std::unique_ptr<File>& file, const Record* records, size_t count);
  void finish();

  // Closing a large file that has no name takes long, so it is left to a thread that can wait.
  std::vector<std::unique_ptr<File>> retired;

 private:
  // Keeps track of the live blocks and reserved bytes, which the next file must begin with.
  void follow(const Record& record);
  bool replace(std::unique_ptr<File>& file);
  void begin_next(const std::string& path);

  const Record header_;
  const uint64_t limit_;
  std::unique_ptr<File> next_;
  std::vector<std::string> notes_;
  std::map<std::string, size_t> places_;       // in `notes_`, by subject
  std::unordered_map<uint64_t, Record> live_;  // by heap and serial
  std::map<uint32_t, Record> reserved_;        // by heap and kind
  uint64_t time_ = 0, events_ = 0;
  uint64_t beginning_ = 0;  // how many records come before a file's first event
};

}  // namespace holopool::trace
