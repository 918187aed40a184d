"""Clock, window, pair, label, write: shared by the node, ingest and label."""
