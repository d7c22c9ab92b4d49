// Tensors as they cross to and from Python. The Python layer has checked whose memory they are in.
#pragma once

#include <nanobind/ndarray.h>

#include "convolt/functions.hpp"
#include "python/native/bindings.hpp"

namespace convolt::python {

/// A DLPack capsule or a NumPy array.
using Array = nb::ndarray<nb::ro>;

/// A stream's address.
using StreamHandle = std::uintptr_t;

inline Stream stream_of(StreamHandle handle) { return reinterpret_cast<Stream>(handle); }

TensorRef ref_of(const Array& array);

/// Scratch memory from a Python function, which takes a number of bytes and gives a PyTorch tensor. Both are
/// kept while this lives, and it must be made and destroyed with the GIL held.
class BorrowedScratch {
 public:
  /// With None, the allocator is empty.
  explicit BorrowedScratch(nb::handle allocate);
  BorrowedScratch(const BorrowedScratch&) = delete;
  BorrowedScratch& operator=(const BorrowedScratch&) = delete;

  const ScratchAllocator& allocator() const { return allocator_; }

 private:
  nb::object tensor_;
  ScratchAllocator allocator_;
};

/// Copies a tensor in host memory, whatever its strides.
HostTensor read_host(const TensorRef& tensor);

/// A NumPy array that takes over the values.
nb::object to_numpy(HostTensor tensor);

}  // namespace convolt::python
