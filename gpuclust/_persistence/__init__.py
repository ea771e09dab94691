"""The model file, and the migration of its older versions."""
