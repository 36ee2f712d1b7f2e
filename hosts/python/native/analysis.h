#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_ANALYSIS_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_ANALYSIS_H_

#include "hosts/python/native/interpreter.h"

namespace clusterjit {
class Session;
}

namespace clusterjit::python {

void BindAnalysis(nb::module_& module);

// The serialized Analysis of `session`. `request` is a _native.AnalysisRequest.
nb::bytes AnalyzeSession(const Session& session, nb::handle request);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_ANALYSIS_H_
