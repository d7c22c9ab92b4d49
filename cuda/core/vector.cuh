// Vectors of elements between memory, where they have their stored type, and registers, where they are
// floats.
#pragma once

#include "cuda/core/index.cuh"
#include "cuda/ptx/convert.cuh"
#include "cuda/ptx/memory.cuh"

namespace convolt {

using ptx::Words;

template <int count>
struct Floats {
  float at[count];
};

/// Element `i` is `element(i)`.
template <int count, class Element>
__forceinline__ Floats<count> generate_floats(const Element& element) {
  Floats<count> floats;
#pragma unroll
  for (int i = 0; i < count; ++i) floats.at[i] = element(i);
  return floats;
}

template <int count, class Element>
__forceinline__ Words<count> generate_words(const Element& element) {
  Words<count> words;
#pragma unroll
  for (int i = 0; i < count; ++i) words.at[i] = element(i);
  return words;
}

template <int count>
__forceinline__ Floats<count> broadcast(float value) {
  return generate_floats<count>([&](int) { return value; });
}

/// A word of the low halves of two, or of their high halves.
__forceinline__ unsigned pair_of(unsigned first, unsigned second, bool high = false) {
  return __byte_perm(first, second, high ? 0x7632 : 0x5410);
}

/// Adds four floats to `sums`, or replaces those.
__forceinline__ void add_floats(float* sums, const Words<4>& words, bool accumulate = true) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    sums[i] = accumulate ? sums[i] + __uint_as_float(words.at[i]) : __uint_as_float(words.at[i]);
}

constexpr int words_in(int bytes) { return ceil_div(bytes, 4); }

template <int bytes>
struct alignas(bytes) AlignedWords : Words<words_in(bytes)> {};

/// One access of 2, 4, 8 or 16 bytes.
template <int bytes>
__forceinline__ Words<words_in(bytes)> load_global(const char* source) {
  if constexpr (bytes == 2) {
    return {*reinterpret_cast<const unsigned short*>(source)};
  } else {
    const AlignedWords<bytes> words = *reinterpret_cast<const AlignedWords<bytes>*>(source);
    return words;
  }
}

template <int bytes>
__forceinline__ void store_global(char* target, const Words<words_in(bytes)>& words) {
  if constexpr (bytes == 2) {
    *reinterpret_cast<unsigned short*>(target) = static_cast<unsigned short>(words.at[0]);
  } else {
    *reinterpret_cast<AlignedWords<bytes>*>(target) = {words};
  }
}

/// One access to global memory by a pointer, or to shared memory by an address.
template <int bytes>
__forceinline__ Words<words_in(bytes)> load_bytes(const char* source) {
  return load_global<bytes>(source);
}

template <int bytes>
__forceinline__ Words<words_in(bytes)> load_bytes(unsigned source) {
  if constexpr (bytes == 2) {
    return {ptx::load_shared_half(source)};
  } else {
    return ptx::load_shared<bytes / 4>(source);
  }
}

template <int bytes>
__forceinline__ void store_bytes(unsigned target, const Words<words_in(bytes)>& words) {
  if constexpr (bytes == 2) {
    ptx::store_shared_half(target, words.at[0]);
  } else {
    ptx::store_shared(target, words);
  }
}

template <Storage type, class Index>
__forceinline__ const char* advance(const char* pointer, Index elements) {
  return pointer + Offset{elements} * bytes_of(type);
}

template <Storage type, class Index>
__forceinline__ unsigned advance(unsigned address, Index elements) {
  return address + static_cast<unsigned>(elements) * bytes_of(type);
}

/// Element `i` of those packed in `words`.
template <Storage type, int count>
__forceinline__ float unpack(const Words<count>& words, int i) {
  if constexpr (type == Storage::f32) {
    return __uint_as_float(words.at[i]);
  } else if constexpr (type == Storage::f16) {
    return ptx::from_f16(static_cast<unsigned short>(words.at[i / 2] >> (i % 2 * 16)));
  } else {
    return __uint_as_float(i % 2 == 0 ? words.at[i / 2] << 16 : words.at[i / 2] & 0xffff0000U);
  }
}

template <Storage type, int count>
__forceinline__ Words<words_in(count* bytes_of(type))> pack(const float* values) {
  return generate_words<words_in(count * bytes_of(type))>([&](int i) {
    if (type == Storage::f32) return __float_as_uint(values[i]);
    const float high = count == 1 ? 0.0F : values[2 * i + 1];
    return type == Storage::f16 ? ptx::to_f16_pair(values[2 * i], high)
                                : ptx::to_bf16_pair(values[2 * i], high);
  });
}

/// Reads `count` elements that lie `step` apart, `vector` at a time. `vector` is above 1 only where `step`
/// is 1, and it is 0 where `step` is.
template <Storage type, int count, int vector, class Index>
__forceinline__ Floats<count> load_floats(const char* source, Index step) {
  if constexpr (vector == 0) {
    return broadcast<count>(load_floats<type, 1, 1>(source, 0).at[0]);
  } else {
    constexpr int width = power_of_two_in(count, vector);
    Floats<count> floats;
#pragma unroll
    for (int first = 0; first < count; first += width) {
      const auto words = load_global<width * bytes_of(type)>(advance<type>(source, first * step));
#pragma unroll
      for (int i = 0; i < width; ++i) floats.at[first + i] = unpack<type>(words, i);
    }
    return floats;
  }
}

template <Storage type, int vector, int count, class Index>
__forceinline__ void store_floats(char* target, Index step, const Floats<count>& floats) {
  constexpr int width = power_of_two_in(count, greater(vector, 1));
#pragma unroll
  for (int first = 0; first < count; first += width) {
    store_global<width * bytes_of(type)>(target + Offset{first * step} * bytes_of(type),
                                         pack<type, width>(floats.at + first));
  }
}

/// Floats in shared memory, 1, 2 or 4 at a time.
template <int count>
__forceinline__ void load_shared_floats(unsigned address, float* values) {
  const Words<count> words = ptx::load_shared<count>(address);
#pragma unroll
  for (int i = 0; i < count; ++i) values[i] = __uint_as_float(words.at[i]);
}

template <int count>
__forceinline__ void store_shared_floats(unsigned address, const float* values) {
  ptx::store_shared(address, pack<Storage::f32, count>(values));
}

}  // namespace convolt
