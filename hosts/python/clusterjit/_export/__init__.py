"""Exports a model as a stand-alone library, and loads one."""
