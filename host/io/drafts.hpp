// The hidden files that outputs are written to, which a signal must not leave behind.
#pragma once

#include <cstdio>
#include <string>

namespace convolt {

/// A new file to write, or null with `errno` set.
std::FILE* create_draft(const std::string& path);

/// After it has been renamed or deleted.
void forget_draft(const std::string& path);

/// From now on a signal that ends the process first deletes its drafts. This is for a program's `main`: a
/// library leaves its caller's signals alone.
void remove_drafts_on_signals();

}  // namespace convolt
