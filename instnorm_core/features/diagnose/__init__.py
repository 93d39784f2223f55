"""The Diagnose page: why another output differs. docs/diagnose.md has the method."""
