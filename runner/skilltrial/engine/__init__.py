"""From a plan to a bundle: the pool, the life of one trial, and the store."""
