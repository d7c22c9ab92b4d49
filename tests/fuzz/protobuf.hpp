#pragma once

#include <random>
#include <string>

/// libFuzzer's own mutation of bytes.
extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t max_size);

namespace convolt::test {

/// Changes one field at any depth and keeps the lengths around it right. A change of bare bytes seldom gets
/// past the parser.
std::string mutate_message(std::string message, std::mt19937& random);

}  // namespace convolt::test
