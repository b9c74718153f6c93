import keras
import numpy as np
import pytest
from networks import small_fusion

import reid_zoo
from reid_zoo.codes import normalize
from reid_zoo.errors import ReidError
from reid_zoo.models.backbones import Backbone
from reid_zoo.models.dfbp import build_verifier, fusion_weights, set_fusion_weights
from reid_zoo.models.layers import Tokens
from reid_zoo.models.partitions import PARTITIONS
from reid_zoo.zoo.dfbp_features import DfbpFeatures

SMALL = {"name": "resnet18", "stages": 1}
IMAGES = np.random.default_rng(0).integers(256, size=(3, 128, 64, 3), dtype=np.uint8)


def pdh(name="pdh_overlap4", **settings):
    return reid_zoo.create(name, **{"backbone": SMALL, "bits_per_part": 8, "pretrained": False, **settings})


def dfbp(**settings):
    return reid_zoo.create("dfbp", body_backbone=SMALL, part_backbone=SMALL, pretrained=False, **settings)


def test_partitions_are_those_of_table_1():
    heights = {name: [height for _, height in parts] for name, parts in PARTITIONS.items()}
    assert heights == {
        "entire": [128],
        "equal3": [42] * 3,
        "equal4": [32] * 4,
        "equal5": [25] * 5,
        "unequal3": [24, 56, 48],
        "unequal4": [28, 40, 40, 20],
        "overlap3": [56] * 3,
        "overlap4": [48] * 4,
    }
    assert [top for top, _ in PARTITIONS["overlap4"]] == [0, 27, 53, 80]
    assert [top for top, _ in PARTITIONS["overlap3"]] == [0, 36, 72]


@pytest.mark.parametrize("partition", PARTITIONS)
def test_each_bit_sees_only_its_own_part(partition):
    parts, network = PARTITIONS[partition], pdh(f"pdh_{partition}")
    changed = IMAGES.copy()
    changed[:, 30:40] = 0
    moved = np.abs(network(IMAGES) - network(changed)).max(axis=0) > 0
    touched = [top < 40 and top + height > 30 for top, height in parts]
    assert moved.tolist() == touched * 8


def test_own_partition_and_shared_weights():
    own = [(0, 64), (40, 88)]
    shared, unshared = pdh(partition=own, share_weights=True), pdh(partition=own)
    assert shared(IMAGES).shape == (3, 16)
    assert unshared.count_params() == pytest.approx(2 * shared.count_params(), rel=0.01)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("pdh_overlap", {}, "did you mean pdh_overlap"),
        ("pdh_entire", {"bits": 8}, "setting 'bits'"),
        ("pdh_entire", {"partition": [(100, 64)]}, "within 128 rows"),
        ("pdh_equal3", {"bits_per_part": 5}, "whole bytes"),
        ("pdh_entire", {"backbone": "resnet19"}, "resnet18"),
        ("dfbp", {"alpha": [0.5, 0.5]}, "2 weights for 3"),
        ("dfbp", {"eta": -1}, "negative"),
        ("dfbp", {"part_backbone": "resnet18", "shared_stages": 2}, "at most 0"),
    ],
)
def test_wrong_settings_name_the_fix(name, settings, message):
    with pytest.raises(ReidError, match=message):
        reid_zoo.create(name, **settings)


# From timm 1.0.32's forward_features on the same input: the mean, the deviation and six values.
TIMM = {
    "resnet18": (0.475797, 0.914817, [0.8428, 0, 0, 2.3912, 0.0649, 0]),
    "resnet50": (0.314520, 0.540970, [0.3652, 0, 0, 0, 0.2894, 0]),
}


@pytest.mark.parametrize("name", TIMM)
def test_imagenet_backbones_give_timms_outputs(name):
    x = np.random.default_rng(0).normal(size=(2, 128, 64, 3)).astype(np.float32)
    features = Backbone(name).build(name, x.shape[1:], pretrained=True)(x).numpy()
    mean, deviation, values = TIMM[name]
    assert [features.mean(), features.std(), *features[0, 1, 1, :6]] == pytest.approx(
        [mean, deviation, *values], abs=2e-4
    )


def test_dfbp_fuses_by_equations_6_and_7_and_its_weights_change_without_training():
    network = dfbp()
    names = ["body_feature", "subregion1_feature", "subregion2_feature", "subregion3_feature"]
    body, *parts = keras.Model(network.input, [network.get_layer(name).output for name in names])(IMAGES)
    assert fusion_weights(network) == ([0.5, 0.3, 0.2], 1, 1)
    for alpha, eta, phi in (([0.5, 0.3, 0.2], 1, 1), ([0, 0.1, 0.9], 2, 0.5)):
        set_fusion_weights(network, alpha, eta, phi)
        summed = sum(weight * part.numpy() for weight, part in zip(alpha, parts, strict=True))
        fused = np.hstack([eta * normalize(summed), phi * normalize(body.numpy())])
        output = reid_zoo.Encoder.from_keras(network).to_keras().predict(IMAGES, verbose=0)
        np.testing.assert_allclose(output @ output.T, fused @ fused.T, atol=1e-4)


def test_sharing_stages_leaves_a_resnets_body_feature_as_it_was():
    settings = dict.fromkeys(("body_backbone", "part_backbone"), Backbone("resnet18", stages=2))
    networks = [reid_zoo.create("dfbp", shared_stages=shared, **settings) for shared in (0, 1)]
    apart, shared = (keras.Model(x.input, x.get_layer("body_feature").output)(IMAGES) for x in networks)
    np.testing.assert_allclose(apart, shared, atol=1e-5)
    assert networks[1].count_params() < networks[0].count_params()


def test_a_transformer_dfbp_runs_on_the_fast_engine_as_in_keras():
    network = reid_zoo.create("dfbp", body_backbone="small", part_backbone="small", pretrained=False)
    images = np.random.default_rng(0).integers(256, size=(2, 168, 84, 3), dtype=np.uint8)
    cosines = reid_zoo.Encoder.from_keras(network).on_cpu().embed(images) * normalize(network(images).numpy())
    assert cosines.sum(axis=1).min() > 0.99


def test_unfused_features_give_the_models_cosines(monkeypatch):
    monkeypatch.setenv("REID_ZOO_ENGINE", "keras")
    model, images = reid_zoo.Encoder.from_keras(dfbp(eta=2)), [IMAGES[0], IMAGES[1] // 4]
    (features,) = DfbpFeatures.of_each(model.to_keras(), [images])
    assert np.dot(*features.fuse(eta=2, phi=1)) == pytest.approx(np.dot(*model.embed(images)), abs=1e-5)


def test_the_verifier_squares_the_difference():
    verifier = build_verifier(2)
    verifier.get_layer("logits").set_weights([np.eye(2), np.zeros(2)])
    assert verifier([np.array([[3.0, 1.0]]), np.array([[1.0, 4.0]])]).numpy().tolist() == [[4, 9]]
    assert verifier.get_layer("dropout").rate == 0.5


def test_dfbp_resnet50_is_the_papers_architecture():
    network = reid_zoo.create("dfbp_resnet50", pretrained=False)
    assert network(IMAGES[:1]).shape == (1, 4096)
    for name in ("body_network", "part_network"):
        backbone = network.get_layer(name).get_layer(f"{name}_backbone")
        assert backbone.input.shape == (None, 224, 224, 3)
        assert sum(np.prod(weight.shape) for weight in backbone.trainable_weights) == 23_508_032


@pytest.mark.parametrize("family", ["pdh", "dfbp", "fusion"])
def test_networks_survive_kerass_own_format(family, tmp_path):
    network = {
        "pdh": lambda: pdh(share_weights=True),
        "dfbp": lambda: dfbp(subregions=2),
        "fusion": lambda: small_fusion(input_size=(128, 64)),
    }[family]()
    network.save(tmp_path / "network.keras")
    restored = reid_zoo.Encoder.from_keras(keras.saving.load_model(tmp_path / "network.keras")).to_keras()
    np.testing.assert_allclose(restored(IMAGES), network(IMAGES), atol=1e-5)


def test_fusion_fuses_its_stripes_and_the_whole_body():
    network = small_fusion(partition=[(0, 64), (48, 80)])
    images = IMAGES[:, :56, :42]
    grid = network.get_layer("trunk_backbone")(network.get_layer("standardize")(images)).numpy().mean(axis=2)
    stripes = [grid[:, :2].mean(axis=1), np.average(grid[:, 1:], 1, [0.5, 1, 1]), grid.mean(axis=1)]
    joined = keras.Model(network.input, network.get_layer("joined").output)(images)
    np.testing.assert_allclose(joined, np.hstack(stripes), atol=1e-5)


def test_each_model_has_its_own_input_size():
    sizes = [
        reid_zoo.create(name, backbone="small", pretrained=False).input.shape[1:3]
        for name in ("fusion", "fusion_fast")
    ]
    assert sizes == [(168, 84), (126, 56)]


def test_dropped_patches_leave_whole_rows_of_positioned_tokens():
    layer, grid = Tokens(), np.random.default_rng(0).normal(size=(2, 4, 7, 8)).astype("float32")
    whole = layer(grid, training=True).numpy()[:, 1:].reshape(2, 4, 7, 8)
    layer.dropout = 0.3
    assert layer(grid).shape == (2, 29, 8)
    kept = layer(grid, training=True).numpy()[:, 1:].reshape(2, 4, 5, 1, 8)
    found = np.isclose(kept, whole[:, :, None], atol=1e-6).all(axis=-1)
    assert (found.sum(axis=-1) == 1).all()
    assert found.sum(axis=2).max() == 1


def test_a_transformer_serves_pdh_too():
    assert pdh("pdh_equal3", backbone="small")(IMAGES).shape == (3, 24)
