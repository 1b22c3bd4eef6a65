// The native half of holopool.Buffer. Making and dropping a Buffer is the hot path from Python, so
// neither runs any Python code. A Buffer and its views are owners of their block, and each consumer
// holds an Export of it.
#pragma once

#include "engine/ordering/readers.h"
#include "interpreter.h"

namespace holopool::python {

// Keeps a block alive for a consumer. Any thread may destroy it, with or without the GIL.
class Export {
 public:
  Export(std::shared_ptr<Heap> heap, const Allocation& allocation, bool unknown_readers)
      : heap_(std::move(heap)), block_(allocation.block) {
    if (block_) heap_->add_export(allocation, unknown_readers);
  }
  Export(const Export&) = delete;
  void may_have_unknown_readers() {
    const Heap::Locked lock = heap_->locked();
    if (block_) {
      block_->unknown_readers = true;
      note_reader(*block_);
    }
  }
  ~Export() {
    if (block_) heap_->drop_export(*block_);
  }

 private:
  std::shared_ptr<Heap> heap_;
  Block* block_;
};

// The GIL guards it.
struct Buffer {
  ~Buffer() {
    let_go();
    kept_export.reset();
    drop_references();
  }
  void let_go() {
    if (!std::exchange(freed, true) && allocation.block) handle().heap->drop_owner(allocation);
  }
  const Handle& handle() const { return *nb::inst_ptr<Handle>(handle_object); }
  bool is_freed() const { return freed || allocation.generation != handle().heap->generation(); }
  void require_usable() const;
  std::unique_ptr<Export> make_export(bool unknown_readers) const;

  nb::object handle_object, shape, dtype, label;
  size_t size;
  Allocation allocation{};  // an empty buffer has no block
  uintptr_t address = 0;
  size_t alignment = kAlignment;  // as it was asked for
  Kind kind{};
  bool freed = true;
  // An export for consumers that keep the Buffer itself, and never say when they have finished.
  nb::object kept_export = nb::none();
};

nb::object allocate_buffer(nb::handle self, nb::handle shape, nb::handle dtype, nb::handle stream,
                           nb::handle memory, nb::handle alignment, nb::handle label,
                           WaitPolicy wait_policy);
nb::object dlpack_capsule(const Buffer& buffer, uintptr_t address, int device_type, int device_id,
                          bool versioned);
void bind_unordered(nb::module_& module);

}  // namespace holopool::python
