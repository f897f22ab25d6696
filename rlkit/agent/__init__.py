"""`Agent`, its `Plan`, and the trainer that carries a plan out."""
