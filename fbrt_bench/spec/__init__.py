"""Validated, frozen settings, and suite files expanded into variants."""
