#pragma once

#include "interpreter.h"

namespace holopool::python {

// Keeps a block alive for a consumer. Any thread may destroy it, with or without the GIL.
class Export {
 public:
  Export(std::shared_ptr<Heap> heap, const Grant& grant, bool unknown_readers)
      : heap_(std::move(heap)), block_(grant.block) {
    if (block_) heap_->add_export(grant, unknown_readers);
  }
  Export(const Export&) = delete;
  ~Export() { release(); }
  void release() {
    if (Block* block = std::exchange(block_, nullptr)) heap_->drop_export(*block);
  }

 private:
  std::shared_ptr<Heap> heap_;
  Block* block_;
};

// The native half of holopool.Buffer. The GIL guards it.
struct Buffer {
  ~Buffer() {
    let_go();
    held.reset();
    drop_references();
  }
  void let_go() {
    if (!std::exchange(freed, true) && grant.block) handle().heap->drop_owner(grant);
  }
  const Handle& handle() const { return *nb::inst_ptr<Handle>(handle_object); }
  void require_usable() const;
  std::unique_ptr<Export> make_export(bool unknown_readers) const;

  nb::object handle_object, shape, dtype, label;
  Grant grant;  // an empty buffer has no block
  uintptr_t address;
  size_t size;
  Kind kind;
  bool freed = false;
  std::unique_ptr<Export> held;  // for consumers that keep the Buffer and never say when they end
};

nb::object allocate_buffer(nb::handle self, nb::handle shape, nb::handle dtype, nb::handle stream,
                           nb::handle memory, nb::handle alignment, nb::handle label,
                           Patience patience);
nb::object dlpack_capsule(const Buffer& buffer, uintptr_t address, int device_type, int device_id,
                          bool versioned);

}  // namespace holopool::python
