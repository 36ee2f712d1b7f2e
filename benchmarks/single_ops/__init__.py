"""Every op alone, at a usual size and at ten times that."""
