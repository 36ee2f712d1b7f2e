#include "runtime/library.h"

#include "hosts/c/boundary.h"

int32_t clusterjit_api_version() { return CLUSTERJIT_API_VERSION; }

// It is a view of a whole literal.
const char* clusterjit_version() { return clusterjit::Version().data(); }

void clusterjit_shutdown() { clusterjit::c::GuardAndWarn(clusterjit::Shutdown); }
