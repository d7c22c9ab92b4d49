#include "host/compare/full_check.hpp"

#include <algorithm>

namespace convolt {

std::vector<Algorithm> cudnn_algorithms(const PreparedCase& prepared, const Testbed& testbed,
                                        const StepGuard& guard, Row& row) {
  row.note = prepared.note;
  std::vector<Algorithm> algorithms;
  if (!prepared.cudnn_plans) return algorithms;
  row.cudnn_error = run_guarded(testbed.timer(), "cuDNN's set-up", guard, [&] {
    algorithms = prepared.cudnn_plans(testbed);
    if (algorithms.empty()) throw Error("cuDNN has no plan for it");
  });
  return algorithms;
}

std::string FullCheck::compare_with(const Algorithm& cudnn_plan) {
  return run_guarded(testbed_.timer(), cudnn_plan.name, guard_, [&] {
    const Runnable runnable = cudnn_plan.prepare();
    if (!runnable) throw Error("there was no time to compile it");
    StoredTensor y = testbed_.output_of(runnable);
    // Where cuDNN itself misses our bound on the sample, the two may differ by that much more.
    const Verifier::Verdict own = testbed_.verifier()(y);
    if (!own.passed()) {
      const Verifier::Verdict verdict = lenient(testbed_.verifier(), y.spec().dtype)(y);
      if (!verdict.passed()) throw Error(verdict.complaint());
    }
    slack_ = own.passed() ? 1 : 4 * own.worst;
    theirs_ = std::move(y);
  });
}

std::string FullCheck::operator()(const Algorithm& kernel, Row& row) const {
  return run_guarded(testbed_.timer(), kernel.name, guard_, [&] {
    const StoredTensor y = testbed_.output_of(kernel.prepare());
    const Verifier::Verdict exact = testbed_.verifier()(y);
    const Verifier::Verdict beside =
        theirs_ ? testbed_.verifier().against(y, *theirs_, slack_) : Verifier::Verdict{};
    row.checked = exact.checked;
    row.worst = std::max(row.worst, exact.worst);
    row.cudnn_checked = beside.checked;
    row.cudnn_worst = std::max(row.cudnn_worst, beside.worst);
    if (!exact.passed()) throw Error(exact.complaint());
    // The verifier may see only a sample, and the inputs are all finite.
    if (y.has_nan()) throw Error("some outputs are NaN");
    if (!beside.passed()) throw Error("against cuDNN, " + beside.complaint());
  });
}

}  // namespace convolt
