"""with_hydra.py --multirun hydra/launcher=joblib +seed=range(JOBS)"""

import hydra
from omegaconf import DictConfig


@hydra.main(version_base=None)
def main(config: DictConfig) -> dict[str, float]:
    import tiny

    return tiny.train(config.seed)


if __name__ == "__main__":
    main()
