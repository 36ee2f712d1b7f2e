#ifndef CLUSTERJIT_COMPILER_LOOPS_LOOP_IR_H_
#define CLUSTERJIT_COMPILER_LOOPS_LOOP_IR_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "ir/dim.h"
#include "ir/prim.h"
#include "ir/tensor.h"

// The form between primitives and machine code: stages, each a loop nest over buffers whose
// indices are Dims. Data movement has dissolved into those indices. docs/architecture.md has a
// worked example.
namespace clusterjit::compiler {

using BufferId = int;
using ExprId = int;

// A loop variable, or any other symbol with a range.
struct Var {
  int id = -1;
  Dim extent;
  // Within a tile the extent is known only at run time. These are the values that it can take;
  // none means any.
  std::vector<int64_t> possible_extents;

  Dim dim() const { return Dim::Bounded(id, extent); }
};

struct Buffer {
  enum class Kind : uint8_t { kTemporary, kParameter, kResult, kLiteral };
  Kind kind = Kind::kTemporary;
  int number = 0;  // Of a parameter or result.
  DType dtype = DType::kUnknown;
  Shape shape;
  std::vector<int64_t> order;  // The axes from outermost to innermost. Empty means row-major.
  // A border around each axis that holds `fill`, so that windows need no bounds checks.
  Shape halo_before, halo_after;
  Tensor fill;
  Tensor literal;
  bool is_constant = false;  // Depends only on weights and literals.
  // For a result, the parameter whose memory it may have, or -1. Its first writes are then left
  // out: they are those of the stages with `copies_alias`.
  int alias = -1;
  bool is_local = false;  // One kernel alone uses it, and keeps a tile of it in scratch.

  bool has_halo() const { return !halo_before.empty(); }
  bool IsRowMajor() const;
  // The innermost axis that is not of extent 1, or -1.
  int InnermostAxis() const;
  Dim Offset(const Shape& index) const;
  Dim Bytes() const;
};

struct Access {
  BufferId buffer = -1;
  Shape index;             // One for each axis, or
  bool is_linear = false;  // just the offset in elements.

  friend bool operator==(const Access&, const Access&) = default;
};

struct Expr {
  enum class Kind : uint8_t {
    kConstant,  // `bits`.
    kIndex,     // `dim`, as int64 or as the bits of a float32.
    kLoad,      // `access`.
    kOp,        // An elementwise `op`. kCheckIndex has its extent in `dim`, its origin in `number`.
    kLookup,    // Gives the symbol `number` the operand's value, clamped into [0, dim).
    kReduced,   // The result of the stage's reduction; inside it, the running value.
  };
  // The `dim` of a lookup whose operand is known to be in range.
  static constexpr int64_t kUnclamped = -1;

  Kind kind = Kind::kConstant;
  DType dtype = DType::kUnknown;
  prim::Op op = prim::Op::kAdd;
  std::vector<ExprId> operands;
  Access access;
  Dim dim;
  uint64_t bits = 0;
  int number = 0;
  // A product that its one user may take unrounded. This is settled for the whole program, so that
  // a value computed in two stages has the same bits in both.
  bool may_fuse = false;
};

struct Store {
  Access access;
  ExprId value = -1;
  prim::Reducer merge = prim::Reducer::kReplace;
};

// A sum of products that runs on the register-tiled micro-kernel.
struct Contraction {
  ExprId lhs = -1;  // A load that does not depend on `column`.
  ExprId rhs = -1;  // A load that is contiguous along `column`, within each panel.
  // If not -1, the right factor is this function of weights, of which `rhs` loads the largest.
  ExprId decoded = -1;
  // If not -1, a load that says whether two of a step's bytes in the panel of `rhs` could overflow
  // int16 when they are multiplied by those of `lhs` and added.
  ExprId saturates = -1;
  int column = -1;
  int row = -1;  // A variable on which `rhs` does not depend, if there is one.
  int lanes = 0;
  int vectors = 0;  // The register tile: `rows` by `vectors`, a panel wide.
  int rows = 0;
  bool is_packed = false;  // `rhs` lies panel after panel, in the order in which it is read.
  bool prefetches = false;
  bool copies_panels = false;  // Each block of a panel is first copied into the workspace.
  bool in_groups = false;      // Each step takes 32 bits of adjacent numbers from either side.
  // 4 or 8 for a product of blocks. Each step of the second reduced variable then takes an int32 of
  // `rhs` that holds unsigned codes of so many bits, and a signed byte of `lhs` for each. Low
  // nibbles go with the first four bytes. For each step of the first, `reduced_value` has the sum
  // of those products as a kReduced of type int32. Codes of 8 bits are signed, if the target
  // multiplies signed bytes.
  int code_bits = 0;
  // If not 0, the outermost reduced variable advances in blocks of this many.
  int64_t block = 0;
  // A routine's parameter. Unless it is 0, the sums go on from what the stage's one store has left,
  // whose rows have room for whole vectors.
  Dim resumes;

  int panel() const { return lanes * vectors; }
};

// A condition that fails the run, naming `origin`, unless `slack` is non-negative.
struct Requirement {
  Dim slack;
  int origin = -1;
};

// For each point of `parallel`, in any order: runs through `reduced`, merging `reduced_value` and
// making `inner_stores`; then makes `stores`. With nothing reduced this is a map stage. Reducing
// along memory gives row stages, and across it window stages.
struct Stage {
  enum class Kind : uint8_t {
    kLoops,
    kSort,  // Sorts `reduced_value` along the one reduced variable; `inner_stores` get the order.
    kLoopBegin,  // Markers around the stages of a counted loop.
    kLoopEnd,
    // Its lookups, each of an index or a load, give their symbols to the rest of its kernel.
    kDefine,
    // Markers within a kernel, around a sequential tile loop: the stages between them run for each
    // step of the first one's reduced variable, and carry state in the kernel's local buffers.
    kTileLoopBegin,
    kTileLoopEnd,
  };
  Kind kind = Kind::kLoops;
  std::vector<Var> parallel;
  std::vector<Var> reduced;
  std::vector<Expr> exprs;                      // Operands and lookups come before their users.
  prim::Reducer reducer = prim::Reducer::kSum;  // For kSort, kMax means descending.
  ExprId reduced_value = -1;
  std::vector<Store> inner_stores;
  std::vector<Store> stores;
  // Loads that are not made. At each point of a stage that reduces, their cache lines are fetched
  // instead.
  std::vector<ExprId> prefetches;
  std::optional<Contraction> contraction;
  std::vector<Requirement> requirements;
  // Of kLoopBegin, and the most of kTileLoopBegin. For kSort, how many of the first places it
  // fills.
  Dim trips;
  bool is_ordered = false;    // `reduced` must be run in order.
  bool is_constant = false;   // Belongs to the prologue.
  bool is_isolated = false;   // Shares its kernel with no other stage.
  bool copies_alias = false;  // See Buffer::alias.
  // Unless it is -1, the stage shares a kernel with just those that have the same number. Its tasks
  // are the points of the parallel variables that they all have.
  int group = -1;
  std::set<int32_t> origins;

  // The schedule, chosen last.
  int vector_var = -1;
  int lanes = 1;
  int unroll = 1;    // Vectors per step.
  int jam_var = -1;  // A parallel variable of which each step handles `jam` neighbours.
  int jam = 1;
  Dim workspace;  // The byte offset of the stage's own part of the scratch.

  bool is_loop_marker() const { return kind == Kind::kLoopBegin || kind == Kind::kLoopEnd; }
  // Whether the jammed neighbours alternate in the map's stores. Else a map's form a square.
  bool interleaves() const { return reduced.empty() && jam > 1 && jam < lanes; }
  bool steers_kernel() const {
    return kind == Kind::kDefine || kind == Kind::kTileLoopBegin || kind == Kind::kTileLoopEnd;
  }
  // The first of the nodes that it computes, or -1.
  int32_t origin() const { return origins.empty() ? -1 : *origins.begin(); }
  ExprId Add(Expr expr);
  std::vector<Var> AllVars() const;
  const Var* FindVar(int id) const;

  void ForEachAccess(const std::function<void(Access&, bool is_store)>& visit);
  void ForEachAccess(const std::function<void(const Access&, bool is_store)>& visit) const;
  // Indices and index values; not extents.
  void ForEachIndex(const std::function<void(Dim&)>& visit);
  // Replaces a variable in all indices.
  void Substitute(int id, const Dim& replacement);
  // Also puts `vars` in its place among the stage's variables.
  void ReplaceVar(int id, const Dim& replacement, const std::vector<Var>& vars);
  // Dead code elimination (DCE).
  void RemoveDeadExprs();
  // Whether each expression is needed by `roots`.
  std::vector<bool> Needed(const std::vector<ExprId>& roots) const;
  // The expressions that the reduced loops evaluate.
  std::vector<bool> NeededInside() const;
};

// What changes along a variable.
class Dependence {
 public:
  Dependence(const Stage& stage, int var);

  bool Varies(ExprId expr) const { return varies_[expr]; }
  bool Varies(const Dim& dim) const;
  // The step of `offset` along the variable, if it is regular.
  std::optional<Dim> Stride(const Dim& offset) const;

 private:
  int var_;
  std::vector<int> lookups_;
  std::vector<bool> varies_;
};

inline bool HasVar(const std::vector<Var>& vars, int id) {
  return std::ranges::count(vars, id, &Var::id) > 0;
}
Shape DimsOf(const std::vector<Var>& vars);
Shape ExtentsOf(const std::vector<Var>& vars);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_LOOPS_LOOP_IR_H_
