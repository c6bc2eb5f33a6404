"""Passes and layers in seeded sequences whose structure is known."""

from collections import Counter

import numpy as np
import pytest

from profetl.dataset.process_tables import ProcessTables
from profetl.derive.repeats import derive_repeats
from tests.support.converting import rows
from tests.support.datasets import T0

SEEDS = range(12)


class Model:
    """Layers draw on few types, which the kernels around them share. Only the embedding runs once in a pass."""

    def __init__(self, seed, attention="Attention"):
        self.random = np.random.default_rng(seed)
        self.layers = int(self.random.integers(3, 30))
        self.layer = [attention, *self.some(10, 60), "Residual"]
        self.prefill_layer = [f"Prompt{attention}", *self.some(10, 60), "Residual"]
        self.head, self.tail = ["Embedding", *self.some(0, 10), "Rope"], [*self.some(1, 10), "Sample"]
        self.decode = [*self.head, *self.layer * self.layers, *self.tail]
        self.prefill = [*self.head, *self.prefill_layer * self.layers, *self.tail]

    def some(self, least, most):
        return [f"op_{n}" for n in self.random.integers(0, 12, self.random.integers(least, most))]


@pytest.fixture
def found(tmp_path):
    """The passes and the layers of stretches of kernels, between which the device pauses."""

    def find(*stretches, pause=500, streams=lambda count: 0, beside=()):
        names = [name for stretch in stretches for name in stretch]
        gaps = np.random.default_rng(1).integers(20, 40, len(names))
        gaps[np.cumsum([len(stretch) for stretch in stretches[:-1]], dtype=int)] += pause
        card, start = ProcessTables(tmp_path).device(0), T0 + np.cumsum(gaps)
        card.append("kernels", {"name": names, "start_ns": start, "dur_ns": 10, "stream": streams(len(names))})
        card.append("kernels", {"name": "Mask", "start_ns": start[list(beside)] + 1, "dur_ns": 5, "stream": 99})
        derive_repeats(card)
        repeats = card.read("repeats").to_pylist()
        return [[row for row in repeats if row["kind"] == kind] for kind in ("pass", "layer")]

    return find


def sizes(repeats):
    return [row["kernel_count"] for row in repeats]


def models():
    """Half of them have no attention that its name gives away."""
    return [(seed, Model(seed, "Attention" if seed % 2 else "Mixer")) for seed in SEEDS]


@pytest.mark.parametrize("pause", [0, 500])
def test_whole_passes(found, pause):
    for seed, model in models():
        count = 2 + seed % 5
        passes, layers = found(*[model.decode] * count, pause=pause)
        assert sizes(passes) == [len(model.decode)] * count, seed
        assert sizes(layers) == [len(model.layer)] * model.layers * count, seed
        assert [(row["pass_number"], row["number"]) for row in layers] == list(np.ndindex(count, model.layers))
        assert not any(row["is_partial"] for row in passes)


def test_cut_first_and_last_passes(found):
    for seed, model in models():
        first, last = model.random.integers(1, len(model.decode), 2)
        stretches = [model.decode[first:], *[model.decode] * (2 + seed % 3), model.decode[:last]]
        passes, _ = found(*stretches)
        assert sizes(passes) == [len(stretch) for stretch in stretches], seed
        assert [row["is_partial"] for row in passes] == [len(s) < len(model.decode) for s in stretches], seed


@pytest.mark.parametrize("order", ["PDDDD", "PDDDDDDPDDDDDDPDDDDDD", "DDPDDDDPPDDDPDDDDD", "DDDDDP"])
@pytest.mark.parametrize("extra", [[], ["Triu", "Fill"]])
def test_prefill_beside_decode(found, order, extra):
    for seed, model in models():
        stretches = [[*extra, *model.prefill] if phase == "P" else model.decode for phase in order]
        passes, layers = found(*stretches)
        assert sizes(passes) == [len(stretch) for stretch in stretches], seed
        assert len(layers) == model.layers * len(order), seed
        assert not any(row["is_partial"] for row in passes), seed


def test_a_training_pass_holds_its_forward_and_backward_layers_but_not_the_optimisers_loop(found):
    for seed, model in models():
        step = [*model.decode, *model.prefill_layer * model.layers, "EmbeddingGrad", *["Mul", "Add", "Sqrt"] * 9]
        passes, layers = found(*[step] * 3)
        assert sizes(passes) == [len(step)] * 3, seed
        assert sizes(layers) == ([len(model.layer)] * model.layers + [len(model.prefill_layer)] * model.layers) * 3


def test_a_stream_beside_the_main_one_counts_but_hides_nothing(found):
    for seed, model in models():
        beside = model.random.integers(0, 4 * len(model.decode) - 1, len(model.decode) // 2)
        passes, layers = found(*[model.decode] * 4, beside=beside)
        assert sizes(passes) == (len(model.decode) + np.bincount(beside // len(model.decode), minlength=4)).tolist()
        assert len(layers) == 4 * model.layers, seed


def test_a_graph_that_moves_from_stream_to_stream(found):
    model = Model(0)
    passes, layers = found(*[model.decode] * 4, streams=lambda count: np.arange(count) % len(model.decode) // 40)
    assert (sizes(passes), len(layers)) == ([len(model.decode)] * 4, 4 * model.layers)


def test_passes_that_differ_a_little(found):
    for seed, model in models():
        stretches = [[*model.decode[:-1], *model.some(0, 4), "Sample"] for _ in range(8)]
        passes, layers = found(*stretches)
        assert (sizes(passes), len(layers)) == ([len(stretch) for stretch in stretches], 8 * model.layers), seed


UNLIKE_LAYERS = {
    "experts in a loop": lambda m: [
        *m.layer,
        "TopK",
        *["Index", "Up", "Silu", "Down", "IndexAdd"] * m.random.integers(3, 9),
    ],
    "a stray kernel": lambda m: [*m.layer, *["MemSet"] * (m.random.random() < 0.3)],
    "a stream beside them": lambda m: np.insert(m.layer, m.random.integers(2, 9, 3), ["a", "b", "c"]).tolist(),
    "three others before each": lambda m: [*["DeltaRule", *m.prefill_layer[1:]] * 3, *m.layer],
}


@pytest.mark.parametrize("kind", UNLIKE_LAYERS)
@pytest.mark.parametrize("count", [1, 4])
def test_layers_that_are_no_copies_are_found_by_their_attention(found, kind, count):
    for seed in SEEDS[:4]:
        model = Model(seed)
        layers = ([name for _ in range(16) for name in UNLIKE_LAYERS[kind](model)] for _ in range(count))
        stretches = [[*model.head, *names, *model.tail] for names in layers]
        passes, layers = found(*stretches)
        assert (sizes(passes), len(layers)) == ([len(stretch) for stretch in stretches], 16 * count), seed


def test_one_prefill_and_one_decode_have_patterns_of_their_own(found):
    for seed in SEEDS:
        model = Model(seed)
        passes, layers = found(model.prefill, model.decode)
        assert sizes(passes) == [len(model.prefill), len(model.decode)], seed
        assert [row["pattern"] for row in layers] == [0] * model.layers + [1] * model.layers
    passes, _ = found(model.decode, model.prefill, model.decode, model.decode)
    assert [row["pattern"] for row in passes] == [0, 1, 0, 0]


def test_a_model_without_layers_between_its_set_up_and_its_end(found):
    for seed in SEEDS:
        network = Model(seed).some(40, 200)  # no type runs only once
        passes, layers = found(["Fill"] * 7, *[network] * 5)
        assert (sizes(passes), layers) == ([len(network)] * 5, []), seed


def test_one_pass_is_not_taken_for_as_many_passes_as_it_has_layers(found):
    for seed, model in models():
        passes, layers = found(model.decode)
        assert (sizes(passes), len(layers)) in (([len(model.decode)], model.layers), ([], 0)), seed


def test_names_that_number_each_layer(found):
    model = Model(3)
    names = [f"Default/{name.replace('_', '')}-op{at}" for at, name in enumerate(model.decode)]
    assert len(found(names, names)[1]) == 2 * model.layers


@pytest.mark.parametrize("types", [2, 3, 8, 40, 1000])
@pytest.mark.parametrize("skew", [0, 2])
def test_nothing_in_a_sequence_that_does_not_repeat(found, types, skew):
    weights = 1 / np.arange(1, types + 1) ** skew
    for seed in SEEDS:
        drawn = np.random.default_rng(seed).choice(types, 30 + 6 * seed**2, p=weights / weights.sum())
        assert found([f"op_{n}" if n != seed % 3 else "Attention" for n in drawn]) == [[], []], seed


def test_one_kernel_over_and_over_is_no_structure(found):
    assert found(["Add"] * 500) == [[], []]
    assert sizes(found(*[["Fill", "Add", "Cast"]] * 100)[0]) == [3] * 100


@pytest.mark.extended
def test_a_real_inference_capture(converted):
    found = rows(converted("raw/910b-qwen"), "repeats", "kind", "pass_number", "kernel_count", "is_partial")
    assert Counter(found) == {
        (kind, number, size, False): count
        for number in range(3)
        for kind, size, count in (("pass", 1319, 1), ("layer", 54, 24))
    }


@pytest.mark.extended
def test_a_real_inference_capture_cut_anywhere(converted, tmp_path):
    kernels = converted("raw/910b-qwen").read("kernels", ["name", "start_ns", "dur_ns"]).sort_by("start_ns")
    for first, last in np.random.default_rng(0).integers(30, 1290, (20, 2)).tolist():
        card, part = ProcessTables(tmp_path).device(0), kernels[first : 2 * 1319 + last]
        card.append("kernels", {name: part[name].combine_chunks() for name in part.column_names})
        derive_repeats(card)
        passes = [(row["kernel_count"], row["is_partial"]) for row in card.read("repeats").to_pylist()[:3]]
        assert passes == [(1319 - first, True), (1319, False), (last, True)]


@pytest.mark.extended
@pytest.mark.parametrize("capture", ["exports/cann91_ascend_pt", "mindspore/910a-2023"])
def test_passes_are_the_steps_that_a_real_capture_marks(converted, capture):
    store = converted(capture)
    passes = [(card, count) for card, kind, count in rows(store, "repeats", "card", "kind", "kernel_count")]
    assert sorted(passes) == sorted(
        (card, n) for (card, _), n in Counter(rows(store, "kernels", "card", "step")).items()
    )


@pytest.mark.extended
def test_two_real_microbatches_of_14_layers_forward_and_backward(converted):
    found = Counter(rows(converted("pytorch/qwen3-4ranks"), "repeats", "rank", "kind", "kernel_count"))
    assert [found[rank, "layer", size] for rank in (0, 2) for size in (31, 36)] == [28] * 4
    assert found[2, "pass", 1006] == 2
