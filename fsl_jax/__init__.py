"""Few-shot image classification and self-supervised pretraining in JAX."""
