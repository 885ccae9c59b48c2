#!/usr/bin/env python
"""Train from a config, with detectron2's flags. The same as `writers train`."""

from writers.cli.train import main

if __name__ == "__main__":
    main()
