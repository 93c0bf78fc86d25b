"""Backbones, the encoder that wraps them, and weight import."""
