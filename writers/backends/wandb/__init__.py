"""Weights & Biases. wandb is imported when a writer or a run is made."""
