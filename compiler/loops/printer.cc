#include "compiler/loops/printer.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace clusterjit::compiler {
namespace {

std::string PrintNodes(const std::set<int32_t>& origins) {
  return origins.empty() ? "" : absl::StrCat(" nodes=", absl::StrJoin(origins, ","));
}

// The program's symbols are s0, s1..., and the compiler's variables v0, v1...
class StagePrinter {
 public:
  explicit StagePrinter(int first_variable) : first_variable_(first_variable) {}

  std::string Show(const std::vector<Var>& vars) const {
    return absl::StrJoin(vars, ", ", [&](std::string* out, const Var& var) {
      absl::StrAppend(out, Name(var.id), " < ", Show(var.extent));
      if (var.possible_extents.empty()) return;
      absl::StrAppend(out, " {", absl::StrJoin(var.possible_extents, ","), "}");
    });
  }

  std::string Show(const Stage& stage, bool is_scheduled) const {
    if (stage.kind == Stage::Kind::kLoopBegin) return "  repeat " + Show(stage.trips) + "\n";
    if (stage.kind == Stage::Kind::kLoopEnd) return "  end repeat\n";
    if (stage.kind == Stage::Kind::kTileLoopBegin)
      return "  for each tile (" + Show(stage.reduced) + ")\n";
    if (stage.kind == Stage::Kind::kTileLoopEnd) return "  end tiles\n";
    is_scheduled &= stage.kind != Stage::Kind::kDefine;
    std::string text = stage.kind == Stage::Kind::kDefine ? "  define" : Loops(stage);
    if (is_scheduled) absl::StrAppend(&text, " workspace=", Show(stage.workspace));
    absl::StrAppend(&text, stage.is_constant ? " constant" : "",
                    stage.is_isolated ? " isolated" : "",
                    stage.copies_alias ? " unless in place" : "", PrintNodes(stage.origins), "\n");
    if (stage.contraction) {
      absl::StrAppend(&text, "    ", Show(*stage.contraction), "\n");
    } else if (is_scheduled) {
      absl::StrAppend(&text, "    vector=", Name(stage.vector_var), " ", stage.unroll, "x",
                      stage.lanes, " jam=", Name(stage.jam_var), " ", stage.jam, "\n");
    }
    for (const auto& [slack, origin] : stage.requirements) {
      absl::StrAppend(&text, "    require ", Show(slack), " >= 0 #", origin, "\n");
    }
    for (size_t id = 0; id < stage.exprs.size(); ++id) {
      absl::StrAppend(&text, "    %", id, " = ", Show(stage.exprs[id]), "\n");
    }
    for (const ExprId load : stage.prefetches) absl::StrAppend(&text, "    prefetch %", load, "\n");
    for (const Store& store : stage.inner_stores)
      absl::StrAppend(&text, "    inside: ", Show(store));
    for (const Store& store : stage.stores) absl::StrAppend(&text, "    ", Show(store));
    return text;
  }

 private:
  std::string Name(int id) const {
    if (id < 0) return "none";
    return id < first_variable_ ? absl::StrCat("s", id) : absl::StrCat("v", id - first_variable_);
  }

  std::string Show(const Dim& dim) const {
    return dim.ToString([&](int id) { return Name(id); });
  }

  std::string Show(const Access& access) const {
    const auto append = [&](std::string* out, const Dim& dim) { out->append(Show(dim)); };
    return absl::StrCat("b", access.buffer, "[", absl::StrJoin(access.index, ", ", append), "]");
  }

  std::string Show(const Store& store) const {
    const bool merges = store.merge != prim::Reducer::kReplace;
    return absl::StrCat(Show(store.access), " = %", store.value, merges ? " merge=" : "",
                        merges ? ReducerName(store.merge) : "", "\n");
  }

  std::string Show(const Contraction& c) const {
    return absl::StrCat("micro-kernel %", c.lhs, " * %", c.decoded >= 0 ? c.decoded : c.rhs,
                        " row=", Name(c.row), " column=", Name(c.column), " tile=", c.rows, "x",
                        c.vectors, "x", c.lanes, " block=", c.block, c.is_packed ? " packed" : "",
                        c.prefetches ? " prefetch" : "", c.copies_panels ? " copied" : "",
                        c.in_groups ? " groups" : "",
                        c.code_bits != 0 ? absl::StrCat(" codes=", c.code_bits) : "",
                        c.decoded >= 0 ? " decoded" : "",
                        c.saturates >= 0 ? absl::StrCat(" saturates=%", c.saturates) : "",
                        c.resumes == 0 ? "" : " resumes=" + Show(c.resumes));
  }

  std::string Show(const Expr& expr) const {
    std::string text = absl::StrCat(DTypeName(expr.dtype), " ", Operation(expr));
    for (ExprId operand : expr.operands) absl::StrAppend(&text, " %", operand);
    if (expr.op == prim::Op::kCheckIndex)
      absl::StrAppend(&text, " < ", Show(expr.dim), " #", expr.number);
    return text;
  }

  std::string Operation(const Expr& expr) const {
    switch (expr.kind) {
      case Expr::Kind::kConstant:
        return absl::StrCat("0x", absl::Hex(expr.bits));
      case Expr::Kind::kIndex:
        return Show(expr.dim);
      case Expr::Kind::kLoad:
        return Show(expr.access);
      case Expr::Kind::kOp:
        return absl::StrCat(OpName(expr.op), expr.may_fuse ? ".unrounded" : "");
      case Expr::Kind::kLookup:
        return absl::StrCat(Name(expr.number),
                            expr.dim == Expr::kUnclamped ? "" : " < " + Show(expr.dim), " from");
      case Expr::Kind::kReduced:
        break;
    }
    return "reduced";
  }

  std::string Loops(const Stage& stage) const {
    const bool sorts = stage.kind == Stage::Kind::kSort;
    std::string text = absl::StrCat(sorts ? "  sort (" : "  for (", Show(stage.parallel), ")");
    if (!stage.reduced.empty()) {
      absl::StrAppend(&text, stage.is_ordered ? " in order (" : " reduce (", Show(stage.reduced),
                      ")");
    }
    if (stage.reduced_value >= 0)
      absl::StrAppend(&text, " ", ReducerName(stage.reducer), " %", stage.reduced_value);
    if (sorts) absl::StrAppend(&text, " first=", Show(stage.trips));
    return text;
  }

  int first_variable_;
};

void CollectBuffers(const std::vector<Stage>& stages, std::set<BufferId>& buffers) {
  for (const Stage& stage : stages) {
    stage.ForEachAccess([&](const Access& access, bool) { buffers.insert(access.buffer); });
  }
}

std::string PrintBuffers(const std::set<BufferId>& buffers, const Context& context) {
  std::string text = "buffers:\n";
  for (BufferId id : buffers)
    absl::StrAppend(&text, "  b", id, ": ", Print(context.buffer(id)), "\n");
  return text;
}

template <typename Step, typename PrintStep>
std::string PrintPhases(const Phases<Step>& phases, PrintStep print) {
  std::string text = "prologue:\n";
  for (const Step& step : phases.prologue) text += print(step);
  text += "steps:\n";
  for (const Step& step : phases.steps) text += print(step);
  return text;
}

}  // namespace

std::string Print(const Buffer& buffer) {
  std::string text;
  switch (buffer.kind) {
    case Buffer::Kind::kParameter:
      text = absl::StrCat("parameter ", buffer.number);
      break;
    case Buffer::Kind::kResult:
      text = absl::StrCat("result ", buffer.number);
      break;
    case Buffer::Kind::kLiteral:
      text = "literal";
      break;
    case Buffer::Kind::kTemporary:
      text = buffer.is_local ? "local" : "temporary";
      break;
  }
  absl::StrAppend(&text, " ", DTypeName(buffer.dtype), ToString(buffer.shape));
  if (!std::ranges::is_sorted(buffer.order))
    absl::StrAppend(&text, " order=[", absl::StrJoin(buffer.order, ","), "]");
  if (buffer.has_halo()) {
    absl::StrAppend(&text, " halo=", ToString(buffer.halo_before), ToString(buffer.halo_after),
                    " fill=", buffer.fill.DoubleAt(0));
  }
  if (buffer.kind == Buffer::Kind::kResult && buffer.alias >= 0)
    absl::StrAppend(&text, " may be parameter ", buffer.alias);
  return buffer.is_constant ? text + " constant" : text;
}

std::string Print(const Stage& stage, const Context& context) {
  return StagePrinter(context.first_variable()).Show(stage, /*is_scheduled=*/false);
}

std::string Print(const KernelCode& code) {
  std::string text =
      absl::StrCat("tasks ", ToString(ExtentsOf(code.tiles)), ", ", code.num_arguments,
                   " buffers, scratch at ", ToString(code.scratch_offsets), "\n");
  for (const Stage& stage : code.stages)
    text += StagePrinter(code.first_variable).Show(stage, /*is_scheduled=*/true);
  return text;
}

std::string Print(const std::vector<Stage>& stages, const Context& context) {
  std::set<BufferId> buffers;
  CollectBuffers(stages, buffers);
  std::string text = PrintBuffers(buffers, context) + "stages:\n";
  for (const Stage& stage : stages) text += Print(stage, context);
  return text;
}

std::string Print(const Phases<Kernel>& kernels, const Context& context) {
  std::set<BufferId> buffers;
  const std::string phases = PrintPhases(kernels, [&](const Kernel& kernel) {
    CollectBuffers(kernel.stages, buffers);
    std::string text =
        " kernel shares (" + StagePrinter(context.first_variable()).Show(kernel.shared) + ")\n";
    for (const Stage& stage : kernel.stages) text += Print(stage, context);
    return text;
  });
  return PrintBuffers(buffers, context) + phases;
}

std::string Print(const Phases<TiledKernel>& kernels, const Context& context) {
  std::set<BufferId> buffers;
  const std::string phases = PrintPhases(kernels, [&](const TiledKernel& kernel) {
    buffers.insert(kernel.arguments.begin(), kernel.arguments.end());
    const auto append = [](std::string* out, BufferId id) { absl::StrAppend(out, "b", id); };
    return absl::StrCat(" kernel(", absl::StrJoin(kernel.arguments, ", ", append), ")",
                        PrintNodes(kernel.origins), " scratch_bytes=", kernel.scratch_bytes, ": ",
                        Print(kernel.code));
  });
  return PrintBuffers(buffers, context) + phases;
}

}  // namespace clusterjit::compiler
