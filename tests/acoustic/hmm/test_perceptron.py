import numpy as np
import pytest
from scipy.special import log_softmax

from spkstream.acoustic.hmm import templates
from spkstream.acoustic.hmm.codebooks import emissions, held
from spkstream.acoustic.hmm.graph import viterbi
from spkstream.acoustic.hmm.perceptron import STEP, Perceptron, fit_perceptron, gradients, steps_of
from spkstream.acoustic.hmm.tying import POSITIONS, contexts_of


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    layers = [rng.normal(0, 0.5, shape) for shape in [(7, 3), (10, 3), (10, 3), (10, 3), (4, 3)]]
    rows, labels = rng.normal(size=(9, 2)), np.arange(9) % 3

    def loss():
        below = rows
        for layer, delay in zip(layers, (1, 1, 2, 3), strict=False):
            wide = np.pad(below, ((delay, delay), (0, 0)))
            out = np.maximum(np.hstack([wide[:9], below, wide[-9:]]) @ layer[:-1] + layer[-1], 0)
            below = out if below is rows else below + out
        return -log_softmax(below @ layers[-1][:-1] + layers[-1][-1], axis=1)[np.arange(9), labels].sum()

    for layer, found in zip(layers, gradients(layers, rows, labels), strict=True):
        for at in np.ndindex(layer.shape):
            before = loss()
            layer[at] += 1e-7
            assert (loss() - before) / 1e-7 == pytest.approx(found[at], rel=1e-4, abs=1e-4)


def test_a_state_has_the_class_of_its_phone_and_position(toy):
    for word in toy.words:
        for context in (c for syllable in toy.lexicon.pronunciations(word)[0] for c in contexts_of(syllable)):
            assert toy.hmm.classes[toy.hmm.tree.state(context)] == context[0] - POSITIONS + 1
    assert not toy.hmm.classes[toy.hmm.speller.pause].any()


@pytest.fixture(scope="module")
def arrays(toy):
    hmm = toy.hmm
    rotated = [(hmm.rotate(features), hmm.speller.sequence(said)) for features, said in toy.examples]
    examples = [(x[:, : hmm.dimension], hmm.classes[hmm.align(x, graph).states]) for x, graph in rotated]
    return fit_perceptron(examples, hmm.classes.max() + 1, 1, np.random.default_rng(1))


def test_the_perceptron_alone_finds_the_phones_of_new_speech(toy, arrays):
    hmm, (features, phones) = toy.hmm, toy.speak(["bad", "id", "bida", "di"] * 3, np.random.default_rng(1))
    perceptron, expected = Perceptron(arrays, hmm.dimension, hmm.classes), steps_of(phones)

    sounds = perceptron(steps_of(hmm.rotate(features)))

    for found in sounds.posteriors.argmax(axis=1), hmm.classes[(sounds.places @ perceptron.usual.T).argmax(axis=1)]:
        assert np.mean((found + POSITIONS - 1) // POSITIONS == expected) > 0.9
    with pytest.raises(ValueError, match="wrong shape"):
        Perceptron(arrays, hmm.dimension + 1, hmm.classes)


def test_templates_follow_a_speaker_who_says_a_word_their_own_way(toy, arrays):
    """Their "di" is everyone else's "ba"."""
    hmm, rng = toy.hmm, np.random.default_rng(3)
    perceptron, graph = Perceptron(arrays, hmm.dimension, hmm.classes), hmm.speller.sequence(["ba"])
    theirs, others, unsaid = (hmm.speller.chains(word)[0] for word in ("di", "ba", "id"))
    renamed, takes = np.arange(hmm.classes.size), []
    renamed[others] = theirs
    for x in (hmm.rotate(toy.speak(["ba"], rng)[0]) for _ in range(6)):
        takes.append((perceptron(steps_of(x)), renamed[hmm.align(x, graph).states], 1.0))
    (sounds, states, _), every = takes.pop(), np.arange(hmm.classes.size)

    usual, own = (
        templates.likeness(perceptron, sounds, every, templates.templates_of(perceptron, t)) for t in ([], takes)
    )

    said = np.flatnonzero(np.isin(steps_of(states), theirs))
    assert own[said, steps_of(states)[said]].mean() > 0.4 > 0.2 > usual[said, steps_of(states)[said]].mean()
    np.testing.assert_array_equal(*(found[:, np.setdiff1d(unsaid, theirs)] for found in (own, usual)))


@pytest.mark.parametrize("frames", [1, 47, 48, 49, 100])
def test_a_steps_scores_hold_for_each_of_its_frames(toy, frames):
    hmm, rng = toy.hmm, np.random.default_rng(frames)
    x = hmm.rotate(rng.normal(size=(frames, 5)))
    scores, steps = rng.normal(size=(-(-frames // STEP), hmm.classes.size)), np.arange(frames) // STEP
    expected = emissions(hmm.codebooks, x[np.minimum(steps * STEP + 1, frames - 1)])

    found = held(scores, emissions(hmm.codebooks, steps_of(x)), STEP)

    for t in range(frames):
        np.testing.assert_allclose(
            found[t // 16, :, t % 16], expected[t // 16, :, t % 16] + scores[steps[t]], atol=1e-3
        )


def test_a_graph_may_be_aligned_on_the_emissions_of_more_states(toy):
    hmm, x = toy.hmm, toy.hmm.rotate(toy.speak(["di"], np.random.default_rng(2))[0])
    graph, among = hmm.speller.sequence(["di"]), hmm.speller.loop(["ba", "di"]).states

    found = viterbi(graph, hmm.transitions, emissions(hmm.codebooks, x, among), len(x), among)

    assert among.size > graph.states.size and found.log_likelihood == pytest.approx(hmm.align(x, graph).log_likelihood)
