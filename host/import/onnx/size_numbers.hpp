// Numbers in a model's arithmetic that an exporter may have worked out from a size, such as a divisor.
#pragma once

#include <set>

#include "host/import/onnx/schedule.hpp"

namespace convolt::onnx {

/// Watches a trace in which letters stand for the sizes in question.
class SizeNumbers {
 public:
  /// `declared` gives the letters the model's own sizes.
  explicit SizeNumbers(const Size::Letters& declared) : declared_(declared) {}

  void note_shape(const Sizes& shape);
  void note_node(const Step& step, const Call& call, const Sizes& result, const std::string& layer);

  /// Whether an axis so far, or a tensor's product of axes, is a formula that has this value as declared.
  bool is_size(std::int64_t number) const { return sizes_.contains(number); }

  /// The first node with such a number, as "layer NAME (TYPE) has ...". Empty if there is none.
  std::string cause() const;

 private:
  void note_constants(const Step& step, const Call& call, const std::string& layer);
  bool may_be_size(double number) const;

  const Size::Letters& declared_;
  std::set<std::int64_t> sizes_;
  std::set<std::int64_t> counts_;  ///< Of each tensor's elements, in all and to a sample.
  std::vector<std::pair<double, std::string>> constants_;  ///< Each with its layer.
  std::set<std::string_view> shares_;                      ///< Results of a softmax, and views of them.
  std::string sum_;                                        ///< The first layer that sums over a formula.
  std::string factor_;                                     ///< The first that scales by one constant.
};

}  // namespace convolt::onnx
