"""What needs detectron2 itself: the mixin, `attach`, the hook and the evaluators' helpers."""
