"""What `skilltrial check` finds: all that would waste a run and that takes no model to see."""
