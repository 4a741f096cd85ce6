"""`skilltrial init`: a starter case, or cases that a model drafts from the skill."""
