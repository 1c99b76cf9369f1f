"""Seeing inside: what a plan holds, where its time goes, and where a NaN begins."""
