#ifndef CLUSTERJIT_RUNTIME_EXPORT_LIBRARY_CODE_H_
#define CLUSTERJIT_RUNTIME_EXPORT_LIBRARY_CODE_H_

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/compiler.h"
#include "runtime/exec/image_writer.h"
#include "runtime/export/export.h"
#include "runtime/export/recorder.h"
#include "runtime/export/weights_writer.h"
#include "runtime/standalone/model_image.h"

namespace clusterjit {

// What an export has made so far.
struct LibraryParts {
  ImageWriter image{sizeof(standalone::ModelImage)};
  WeightsWriter weights;
  std::set<std::string> objects;
  std::vector<std::string> functions;  // The library's table.
  ExportReport report;

  void AddGap(ClusterProblem gap);
};

// Compiles the variants of one cluster, and runs their prologues into the weights file.
class ClusterExporter {
 public:
  using Variant = standalone::ModelImage::Variant;

  // `general_code` is the user's option.
  ClusterExporter(const Node& node, const Recorder& recorder, Options::GeneralCode general_code,
                  LibraryParts& parts);

  // Those that serve its examples: specialised ones first.
  absl::StatusOr<std::vector<Variant>> Export(const Target& target, bool is_strict);
  // Positions of the nodes whose indices its code checks.
  const std::set<int>& checked_nodes() const { return checked_nodes_; }

 private:
  struct Made {
    std::string key;  // Of its signature.
    ExecutableProto guards;
    Variant variant;
  };
  // Kernels recur from variant to variant.
  class Objects final : public ObjectStore {
   public:
    std::optional<std::string> Find(uint64_t key) override;
    void Keep(uint64_t key, const std::string& object) override;

   private:
    std::mutex mutex_;
    std::map<uint64_t, std::string> objects_;
  };

  absl::StatusOr<Made> Make(const SavedArguments& saved, Form form, const Target& target);
  absl::StatusOr<std::vector<int64_t>> StoreConstants(const ExecutableProto& executable,
                                                      const prim::Program& program,
                                                      CompileOptions options, Arguments arguments);
  Variant Describe(const ExecutableProto& executable, absl::Span<const LoweringInput> inputs);

  const Node& node_;
  const Graph& body_;
  const Recording& recording_;
  const Signatures& signatures_;
  Environment& environment_;
  Options::GeneralCode general_code_;
  LibraryParts& parts_;
  Objects objects_;
  std::map<uint64_t, int64_t> offsets_;  // Of its weights and prepared buffers, by content key.
  std::set<int> checked_nodes_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXPORT_LIBRARY_CODE_H_
