"""Reads activity logs."""
