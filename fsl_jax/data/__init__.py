"""From a user's files to batches: readers, the prepared store, class splits, samplers and the feed."""
