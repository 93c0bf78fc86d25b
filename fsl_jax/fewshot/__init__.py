"""Using an encoder: embedding, evaluation over episodes, the classifier and its export."""
