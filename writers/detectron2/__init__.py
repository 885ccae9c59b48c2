"""detectron2's ways: writers that are made by hand, and find their storage by themselves."""
