"""The verbs for handing a mirror back to MirrorMaker 2."""
