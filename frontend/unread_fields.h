#ifndef CLUSTERJIT_FRONTEND_UNREAD_FIELDS_H_
#define CLUSTERJIT_FRONTEND_UNREAD_FIELDS_H_

namespace clusterjit {

// In a graph that was imported for export, a node's attribute of this name holds a serialized
// NodeProto with what a Node has no place for: the doc string, the metadata, and attributes of rare
// types. No attribute of a model has such a name, since the importer skips those.
inline constexpr char kUnreadFields[] = "__unread_fields";

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_UNREAD_FIELDS_H_
