// Text from a file or a command line, made safe to show.
#pragma once

#include <string>
#include <string_view>

namespace convolt {

/// `text` with whatever a terminal would obey spelt out, as in "\x1b[2J": control characters, and those that
/// reverse the direction of writing. Any in `kept` stay, such as a message's own "\n". Other UTF-8 stays too.
std::string printable(std::string_view text, std::string_view kept = "");

}  // namespace convolt
