#include "ir/remark_proto.h"

#include <algorithm>

#include "absl/log/check.h"

namespace clusterjit {
namespace {

struct StoredKind {
  RemarkKind kind;
  ExecutableProto::Note::Kind stored;
};

constexpr StoredKind kStoredKinds[] = {
    {RemarkKind::kMissedFastPath, ExecutableProto::Note::MISSED_FAST_PATH},
    {RemarkKind::kSlow, ExecutableProto::Note::SLOW},
    {RemarkKind::kInaccurate, ExecutableProto::Note::INACCURATE},
    {RemarkKind::kSlowResize, ExecutableProto::Note::SLOW_RESIZE},
};

}  // namespace

ExecutableProto::Note ToProto(const NodeRemark& remark) {
  const StoredKind* found = std::ranges::find(kStoredKinds, remark.kind, &StoredKind::kind);
  CHECK(found != std::end(kStoredKinds)) << RemarkName(remark.kind);
  ExecutableProto::Note note;
  note.set_kind(found->stored);
  note.set_origin(remark.origin);
  note.set_message(remark.message);
  return note;
}

NodeRemark FromProto(const ExecutableProto::Note& note) {
  const StoredKind* found = std::ranges::find(kStoredKinds, note.kind(), &StoredKind::stored);
  return {found == std::end(kStoredKinds) ? RemarkKind::kMissedFastPath : found->kind,
          note.message(), note.origin()};
}

}  // namespace clusterjit
