lr: 0.1
seed: 0
steps: 200

hydra:
  run:
    dir: output/hydra/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: output/hydra
    subdir: ${hydra.job.override_dirname}
