"""Differential testing of generated code on random graphs; see docs/reliability.md."""
