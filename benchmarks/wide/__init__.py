"""Ordinary work as users write it, each workload once for all libraries."""
