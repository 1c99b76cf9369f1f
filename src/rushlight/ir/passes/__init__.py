"""From nodes to other nodes: derivatives, batching, and what is worth storing."""
