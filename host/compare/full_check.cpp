#include "host/compare/full_check.hpp"

#include <algorithm>

namespace convolt {

std::vector<Entrant> cudnn_entrants(const PreparedCase& prepared, const Trial& trial, const Marshal& marshal,
                                    Row& row) {
  row.note = prepared.note;
  std::vector<Entrant> entrants;
  if (!prepared.cudnn_plans) return entrants;
  row.cudnn_error = survive(trial.timer(), "cuDNN's set-up", marshal, [&] {
    entrants = prepared.cudnn_plans(trial);
    if (entrants.empty()) throw Error("cuDNN has no plan for it");
  });
  return entrants;
}

std::string FullCheck::compare_with(const Entrant& cudnn_plan) {
  return survive(trial_.timer(), cudnn_plan.name, marshal_, [&] {
    const Contender contender = cudnn_plan.prepare();
    if (!contender) throw Error("there was no time to compile it");
    StoredTensor y = trial_.output_of(contender);
    // Where cuDNN itself misses our bound on the sample, the two may differ by that much more.
    const Verifier::Verdict own = trial_.verifier()(y);
    if (!own.passed()) {
      const Verifier::Verdict verdict = lenient(trial_.verifier(), y.spec().dtype)(y);
      if (!verdict.passed()) throw Error(verdict.complaint());
    }
    slack_ = own.passed() ? 1 : 4 * own.worst;
    theirs_ = std::move(y);
  });
}

std::string FullCheck::operator()(const Entrant& kernel, Row& row) const {
  return survive(trial_.timer(), kernel.name, marshal_, [&] {
    const StoredTensor y = trial_.output_of(kernel.prepare());
    const Verifier::Verdict exact = trial_.verifier()(y);
    const Verifier::Verdict beside =
        theirs_ ? trial_.verifier().against(y, *theirs_, slack_) : Verifier::Verdict{};
    row.checked = exact.checked;
    row.worst = std::max(row.worst, exact.worst);
    row.cudnn_checked = beside.checked;
    row.cudnn_worst = std::max(row.cudnn_worst, beside.worst);
    if (!exact.passed()) throw Error(exact.complaint());
    // The judge may see only a sample, and the inputs are all finite.
    if (y.has_nan()) throw Error("some outputs are NaN");
    if (!beside.passed()) throw Error("against cuDNN, " + beside.complaint());
  });
}

}  // namespace convolt
