"""The protobuf messages, which the build generates from proto/."""
