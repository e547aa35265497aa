import numpy as np
import pytest
from scipy.special import log_softmax

from spkstream.acoustic.hmm.codebooks import emissions
from spkstream.acoustic.hmm.graph import viterbi
from spkstream.acoustic.hmm.perceptron import STEP, Perceptron, fit_perceptron, gradients
from spkstream.acoustic.hmm.tying import POSITIONS, contexts_of


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    layers, rows, labels = [rng.normal(size=s) for s in [(5, 6), (7, 3)]], rng.normal(size=(9, 4)), np.arange(9) % 3

    def loss():
        hidden = np.maximum(rows @ layers[0][:-1] + layers[0][-1], 0)
        return -log_softmax(hidden @ layers[1][:-1] + layers[1][-1], axis=1)[np.arange(9), labels].sum()

    for layer, found in zip(layers, gradients(layers, rows, labels), strict=True):
        for at in np.ndindex(layer.shape):
            before = loss()
            layer[at] += 1e-7
            assert (loss() - before) / 1e-7 == pytest.approx(found[at], abs=1e-4)


def test_a_state_has_the_class_of_its_phone_and_position(toy):
    for word in toy.words:
        for context in (c for syllable in toy.lexicon.pronunciations(word)[0] for c in contexts_of(syllable)):
            assert toy.hmm.classes[toy.hmm.tree.state(context)] == context[0] - POSITIONS + 1
    assert not toy.hmm.classes[toy.hmm.speller.pause].any()


def test_the_perceptron_alone_finds_the_phones_of_new_speech(toy):
    hmm, rng, words = toy.hmm, np.random.default_rng(1), ["bad", "id", "bida", "di"]
    rotated = [(hmm.rotate(features), hmm.speller.sequence(said)) for features, said in toy.examples]
    examples = [(x[:, : hmm.dimension], hmm.classes[hmm.align(x, graph).states]) for x, graph in rotated]
    arrays = fit_perceptron(examples, hmm.classes.max() + 1, 1, rng)
    perceptron, (features, phones) = Perceptron(arrays, hmm.dimension, hmm.classes), toy.speak(words * 3, rng)

    found = perceptron(hmm.rotate(features)).argmax(axis=1)[: phones.size // STEP]

    assert np.mean((found + POSITIONS - 1) // POSITIONS == phones[STEP // 2 :: STEP][: found.size]) > 0.9
    with pytest.raises(ValueError, match="wrong shape"):
        Perceptron(arrays, hmm.dimension + 1, hmm.classes)


def test_a_graph_may_be_aligned_on_the_emissions_of_more_states(toy):
    hmm, x = toy.hmm, toy.hmm.rotate(toy.speak(["di"], np.random.default_rng(2))[0])
    graph, among = hmm.speller.sequence(["di"]), hmm.speller.loop(["ba", "di"]).states

    found = viterbi(graph, hmm.transitions, emissions(hmm.codebooks, x, among), len(x), among)

    assert among.size > graph.states.size and found.log_likelihood == pytest.approx(hmm.align(x, graph).log_likelihood)
