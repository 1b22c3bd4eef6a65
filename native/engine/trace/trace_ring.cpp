#include "trace_ring.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace holopool::trace {

std::vector<Record> records_of_note(const std::string& line) {
  constexpr size_t kNoteBytes = 31;
  std::vector<Record> records;
  for (size_t at = 0; at < line.size(); at += kNoteBytes) {
    Record& record = records.emplace_back(Record{});
    std::memcpy(&record, line.data() + at, std::min(kNoteBytes, line.size() - at));
    record.event = Event::note;
  }
  return records;
}

void Ring::note(const std::string& subject, const std::string& line) {
  const auto [place, is_new] = places_.emplace(subject, notes_.size());
  if (is_new)
    notes_.push_back(line);
  else
    notes_[place->second] = line;
}

void Ring::append(std::unique_ptr<File>& file, const Record* records, size_t count) {
  const Record* const end = records + count;
  while (records != end) {
    // Notes alone may be more than the limit, and there must still be room for some events.
    const uint64_t limit = std::max(limit_, beginning_ + beginning_ / 8 + 8), left = end - records;
    const uint64_t turn = next_ ? limit : beginning_ + (limit - beginning_) / 2;
    const bool is_note = records->event == Event::note;
    if (!file->error && file->written + (is_note && next_ ? left : 1) <= turn) {
      const size_t some = is_note ? left : std::min(left, turn - file->written);
      file->append(records, some);
      if (next_) next_->append(records, some);
      for (const Record* last = records + some; records != last;) follow(*records++);
    } else if (!file->error && !next_) {
      begin_next(file->path + ".next");
    } else if (!replace(file)) {
      begin_next(file->path + ".next");
      if (replace(file)) continue;
      // The second file cannot be written, as on a full disk. The first is whole up to here, and
      // the next call tries again.
      file->error = next_->error ? next_->error : errno;
      finish();
      next_.reset();
      while (records != end) follow(*records++);
    }
  }
}

bool Ring::replace(std::unique_ptr<File>& file) {
  if (!next_ || next_->error || std::rename(next_->path.c_str(), file->path.c_str())) return false;
  next_->path = file->path;
  retired.push_back(std::exchange(file, std::move(next_)));
  return true;
}

void Ring::finish() {
  if (next_) unlink(next_->path.c_str());
}

void Ring::follow(const Record& record) {
  if (record.event == Event::note) return;
  ++events_;
  time_ = std::max(time_, record.time);
  const uint64_t block = uint64_t{record.heap} << 32 | record.serial;
  if (record.event == Event::allocate) {
    live_[block] = record;
  } else if (record.event == Event::free) {
    live_.erase(block);
  } else if (record.event == Event::reserved) {
    reserved_[uint32_t{record.heap} << 8 | record.kind] = record;
  } else if (const auto found = live_.find(block);
             record.event == Event::take && found != live_.end()) {
    found->second.holder = record.holder;
  }
}

void Ring::begin_next(const std::string& path) {
  std::vector<Record> carried;
  for (const auto& [block, record] : live_) carried.push_back(record);
  const size_t kept = std::min<size_t>(carried.size(), limit_ / 2);
  std::nth_element(carried.begin(), carried.begin() + kept, carried.end(),
                   [](const Record& a, const Record& b) { return a.size > b.size; });
  carried.resize(kept);
  for (const auto& [heap_and_kind, record] : reserved_) carried.push_back(record);
  for (Record& record : carried) {
    record.time = time_;
    record.detail = 0;
  }

  std::string text = "{\"window\": " + std::to_string(time_) +
                     ", \"earlier\": " + std::to_string(events_) +
                     ", \"blocks_left_out\": " + std::to_string(live_.size() - kept) + "}\n";
  for (const std::string& line : notes_) text += line;
  const std::vector<Record> notes = records_of_note(text);
  next_ = std::make_unique<File>(path, O_CREAT | O_TRUNC);
  next_->append(&header_, 1);
  next_->written = 0;
  next_->append(notes.data(), notes.size());
  next_->append(carried.data(), carried.size());
  beginning_ = next_->written;
}

}  // namespace holopool::trace
