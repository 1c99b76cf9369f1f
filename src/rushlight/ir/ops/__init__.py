"""The primitives. Each declares its result type, pullback, batching rule and fusion kind."""
