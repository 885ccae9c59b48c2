"""A sweep, in which each job is a run with its own config.

python train.py --multirun lr=0.01,0.1 seed=0,1
writers show output/hydra/lr*
"""

from typing import Any

import hydra
import torch
from hydra.core.hydra_config import HydraConfig

import writers


@hydra.main(config_path=".", config_name="config", version_base=None)
def main(cfg: Any) -> float:
    torch.manual_seed(cfg.seed)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=cfg.lr)
    folder = HydraConfig.get().runtime.output_dir
    with writers.open_run(folder, ["tensorboard", "record"], cfg=cfg) as run:
        for step in range(cfg.steps):
            batch = torch.randn(32, 8)
            loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"loss": loss}, step=step)
    return loss.item()


if __name__ == "__main__":
    main()
