import pytest
from training_support import make_config, make_model

from crack_perception.models.registry import build_network
from crack_perception.training.data.feature_store import FeatureStore
from crack_perception.training.data.samples import BatchDataset


@pytest.mark.parametrize(
    ("overrides", "is_reused"),
    [
        ({"model": make_model() | {"licence": "CC0"}}, True),
        ({"model": make_model([{"name": "crack", "can_be_hazard": False}])}, True),
        ({"model": make_model(["crack", "pothole"])}, False),
        ({"seed": 1}, False),
    ],
    ids=["licence", "class definition", "class names", "seed"],
)
def test_stored_features_are_reused_only_for_the_same_samples(dataset_directory, tmp_path, overrides, is_reused):
    def open_store(**config_overrides):
        config = make_config(dataset_directory, tmp_path, **{"model": make_model(), **config_overrides})
        config = config.model_copy(update={"stored_samples": config.batch_size})  # skips the check for PCDETR
        return config, FeatureStore(config, BatchDataset(config), process_index=0)

    config, store = open_store()
    store.add_batch(0, BatchDataset(config)[0], build_network(config.model.network, 1).eval())
    _, reopened_store = open_store(**overrides)
    assert reopened_store.list_missing_batches() == ([] if is_reused else [0])
