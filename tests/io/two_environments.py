"""For `make check-shipping`: `train FOLDER` in one environment, and `score FOLDER` in another."""

import sys
from pathlib import Path

import pandas as pd
from zoo import fitted, score

import sksurvjm as sj

MODELS = ("cox", "gamma", "states", "start_stop", "landmark", "joint_counts", "search", "super_learner")


def main(step, folder):
    for name in MODELS:
        path, table = folder / f"{name}.sjm", folder / f"{name}.csv"
        if step == "train":
            _, model, recipe, _, _ = fitted(name)
            sj.save(model, path, recipe=recipe)
            score(name, model, recipe).to_csv(table)
        else:
            risks = score(name, sj.load(path), sj.load_recipe(path))
            pd.testing.assert_frame_equal(risks, pd.read_csv(table, index_col="id"), rtol=1e-7)
    done = "trained" if step == "train" else "gave the same risks"
    print(f"pandas {pd.__version__}: {len(MODELS)} models {done}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
