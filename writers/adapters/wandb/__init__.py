"""What stands behind `writers.frontends.wandb`."""
