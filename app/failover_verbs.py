"""The verbs for moving consumer groups to a mirror's target, and back."""
