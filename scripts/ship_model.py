"""Makes a trained model one that comes with the package: python scripts/ship_model.py RUN aerial

The name must have its row in `SHIPPED`, in model_file/model.py.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import pointcarlo as pc
from pointcarlo.model_file import model as model_file

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("name")
    parser.add_argument(
        "--blend", nargs=2, metavar=("RUN", "SHARE"), help="mix in the weights of an earlier run"
    )
    parser.add_argument(
        "--offset", nargs=2, metavar=("CLASS", "VALUE"), help="add a value to a class's scores"
    )
    options = parser.parse_args()

    model = pc.load(options.run)
    config, weights = model._config, model.network.state_dict()
    if options.blend:
        for key, earlier in pc.load(options.blend[0]).network.state_dict().items():
            if earlier.is_floating_point():
                weights[key].lerp_(earlier, float(options.blend[1]))
    if options.offset:
        code, value = options.offset
        weights["head.1.bias"][config.codes.index(int(code))] += float(value)
    config = replace(
        config,
        name=options.name,
        setup=replace(config.scenes, airborne=options.name == model_file.AERIAL),
        # In a user's files, the codes of the training data's sets may mean something else.
        relabelling=replace(config.relabelling, either=()),
    )
    path = Path(model_file.__file__).with_name(model_file.SHIPPED[options.name])
    pc.Model(model.network, config).save(path)
    print(path)
