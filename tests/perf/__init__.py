"""Benchmarks. Each prints its figure beside a baseline from the same run; pytest collects none of them."""
