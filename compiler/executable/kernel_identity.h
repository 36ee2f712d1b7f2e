#ifndef CLUSTERJIT_COMPILER_EXECUTABLE_KERNEL_IDENTITY_H_
#define CLUSTERJIT_COMPILER_EXECUTABLE_KERNEL_IDENTITY_H_

#include <string>

#include "compiler/loops/kernel.h"

namespace clusterjit::compiler {

// Bytes that are equal only for kernels whose every field is. Variables count from the kernel's
// first, so a prologue's kernel has one identity in programs with any number of symbols.
std::string IdentityOf(const KernelCode& code);

// Names a kernel by its stages, for profilers.
std::string NamePrefixOf(const KernelCode& code);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_EXECUTABLE_KERNEL_IDENTITY_H_
