"""Makes a trained model one that comes with the package: python scripts/ship_model.py RUN aerial

The name must have its row in `SHIPPED`, in model_file/model.py.
"""

import sys
from dataclasses import replace
from pathlib import Path

import pointcarlo as pc
from pointcarlo.model_file import model as model_file

if __name__ == "__main__":
    model, name = pc.load(sys.argv[1]), sys.argv[2]
    config = model._config
    config = replace(
        config,
        name=name,
        setup=replace(config.scenes, airborne=name == model_file.AERIAL),
        # In a user's files, the codes of the training data's sets may mean something else.
        relabelling=replace(config.relabelling, either=()),
    )
    path = Path(model_file.__file__).with_name(model_file.SHIPPED[name])
    pc.Model(model.network, config).save(path)
    print(path)
