#ifndef CLUSTERJIT_COMPILER_LOOPS_PRINTER_H_
#define CLUSTERJIT_COMPILER_LOOPS_PRINTER_H_

#include <string>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/kernel.h"
#include "compiler/loops/loop_ir.h"

// The loop IR as text, for people and for tests. Nothing is decided by it.
namespace clusterjit::compiler {

// These list the buffers too, with their layouts.
std::string Print(const std::vector<Stage>& stages, const Context& context);
std::string Print(const Phases<Kernel>& kernels, const Context& context);
std::string Print(const Phases<TiledKernel>& kernels, const Context& context);

std::string Print(const KernelCode& code);
std::string Print(const Buffer& buffer);
// A stage that is not scheduled yet.
std::string Print(const Stage& stage, const Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_LOOPS_PRINTER_H_
