"""What all decoders share: causal attention, its cache, and generating tokens."""
