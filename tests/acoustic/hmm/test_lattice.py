import itertools
import re

import numpy as np
import pytest
from scipy.special import logsumexp

from spkstream.acoustic.adapt import Runs
from spkstream.acoustic.hmm.codebooks import along, emissions
from spkstream.acoustic.hmm.graph import Chain, Graph, viterbi
from spkstream.acoustic.hmm.lattice import ARC, GAP, best_path, fewest_errors, forward, posteriors, states_along
from spkstream.acoustic.hmm.listening import Lattices, decode, lattice_statistics
from spkstream.acoustic.hmm.mixtures import Mixtures, side_by_side
from spkstream.acoustic.hmm.settings import Search
from spkstream.acoustic.hmm.slf import slf_lines
from spkstream.acoustic.hmm.training import fit_further

WIDE = Search(beam=200, active=200, lattice_beam=25)


def random_lattice(rng):
    spans = [(a, b) for b in range(3, 9) for a in range(2, b) for _ in range(rng.integers(a == b - 1, 3))]
    return np.array([(a, b, rng.integers(4), 0, rng.normal(0, 2)) for a, b in spans], ARC)


def every_path(arcs, time=2):
    if time == arcs["end"][-1]:
        yield []
    for i in np.flatnonzero(arcs["start"] == time):
        yield from ([i, *rest] for rest in every_path(arcs, arcs["end"][i]))


def distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0]))


@pytest.mark.parametrize("seed", range(5))
def test_sums_posteriors_and_errors_match_an_enumeration_of_all_paths(seed):
    arcs = random_lattice(np.random.default_rng(seed))
    weights, paths = arcs["weight"].copy(), [*every_path(arcs)]
    totals = np.array([weights[path].sum() for path in paths])
    shares = [sum(np.exp(totals - logsumexp(totals))[[i in path for path in paths]]) for i in range(arcs.size)]
    spoken = {tuple(label for label in arcs["label"][path] if label) for path in paths}

    assert forward(arcs, weights)[-1] == pytest.approx(logsumexp(totals))
    np.testing.assert_allclose(posteriors(arcs, weights), shares, atol=1e-9)
    np.testing.assert_array_equal(best_path(arcs), arcs[paths[totals.argmax()]])
    for reference in (3, 3, 1, 2, 5), (5,), (1, 2, 3):
        assert fewest_errors(arcs, np.array(reference)) == min(distance(found, reference) for found in spoken)


def speech(toy, words, seed, noise=0.9):
    rng = np.random.default_rng(seed)
    return np.pad(toy.speak(rng.choice(toy.words, words), rng, noise)[0], ((0, 0), (0, 11)))


@pytest.mark.parametrize("tokens", [1, 2, 3, 4])
def test_token_passing_finds_the_path_that_viterbi_does(toy, tokens):
    hmm, search = toy.hmm, WIDE.model_copy(update={"tokens": tokens})
    features, priors = hmm.rotate(speech(toy, 3, tokens)[:90]), search.grammar_scale * hmm.inventory.log_probabilities
    loop = Graph.of(Chain(0, 0, np.array(hmm.states(s)), prior) for s, prior in zip(hmm.syllables, priors, strict=True))
    expected = viterbi(loop, hmm.transitions, emissions(hmm.codebooks, features), len(features))

    path = best_path(decode(hmm, search, features))

    assert path["weight"].sum() == pytest.approx(expected.log_likelihood, abs=0.01)
    assert states_along(hmm.inventory, path).tolist() == expected.states.tolist()


def test_more_tokens_give_a_richer_lattice_whose_arcs_hold_their_alignments_likelihoods(toy):
    hmm, features = toy.hmm, toy.hmm.rotate(speech(toy, 20, 0))
    lattices = [decode(hmm, WIDE.model_copy(update={"tokens": tokens}), features) for tokens in (1, 2, 4)]

    assert lattices[0].size < lattices[1].size < lattices[2].size
    for arc in lattices[2][::7]:
        states = states_along(hmm.inventory, np.array([arc]))
        moving = hmm.transitions[states, np.append(np.diff(states) != 0, True).astype(int)].sum()
        prior = WIDE.grammar_scale * hmm.inventory.log_probabilities[arc["label"]]
        acoustic = along(hmm.codebooks, features[arc["start"] : arc["end"]], states).sum()
        assert arc["weight"] == pytest.approx(acoustic + moving + prior, abs=0.02)


def test_clean_speech_is_recognised(toy):
    hmm, words = toy.hmm, ["bad", "di", "da", "id", "bad", "di", "ab", "id"] * 3
    path = best_path(decode(hmm, Search(), hmm.rotate(toy.speak(words, np.random.default_rng(2))[0])))
    heard = "".join(hmm.lexicon.name(hmm.syllables[label]) for label in path["label"] if label > 0)
    assert heard.replace("-", "") == "".join(words)


def stream(lattices, features, rescored, speakers, sizes, slot=0):
    who, total, at = np.arange(len(speakers))[None], 0, 0
    lattices.reset(slot)
    for size in itertools.cycle(sizes):
        runs = Runs(*np.array([[at], [at := min(at + size, len(features))], [slot]]))
        total = total + lattices.hear(features, rescored, runs, speakers, who)[0]
        ratios, frames, statistics = lattices.pending(slot, speakers, who[0])
        if at == len(features):
            return total + np.append(ratios, frames), statistics + lattices.drain(slot)


@pytest.mark.parametrize("sizes", [[1], [8], [5, 300, 41], [10_000]])
def test_the_streamed_score_is_the_whole_lattices(toy, sizes):
    hmm, features, search = toy.hmm, speech(toy, 30, 3), Search()
    rng, rotated = np.random.default_rng(0), toy.hmm.rotate(features)
    speakers = np.array([hmm.codebooks.speaker(rng.normal(0, 0.2, (hmm.row_size // 6, 5))) for _ in range(2)])
    arcs, expected = decode(hmm, search, rotated), []
    cells = [(rotated[arc["start"] : arc["end"]], states_along(hmm.inventory, np.array([arc]))) for arc in arcs]
    for speaker in speakers:
        gains = np.array(
            [along(hmm.codebooks, *cell, speaker).sum() - along(hmm.codebooks, *cell).sum() for cell in cells]
        )
        sums = [forward(arcs, search.acoustic_scale * (arcs["weight"] + change))[-1] for change in (gains, 0)]
        expected.append((sums[0] - sums[1]) / search.acoustic_scale)
    shares = posteriors(arcs, search.acoustic_scale * arcs["weight"])
    occupied = sum(share * hmm.statistics(*cell) for share, cell in zip(shares, cells, strict=True))
    lattices = Lattices(hmm, search, hmm.codebooks)
    lattices.reserve(1)

    found, statistics = stream(lattices, features, rotated, speakers, sizes)

    assert len(features) > 500 and arcs.size > 2 * best_path(arcs).size
    np.testing.assert_allclose(found, [*expected, arcs["end"][-1]], atol=0.02)
    np.testing.assert_allclose(statistics, occupied, atol=0.01)
    np.testing.assert_allclose(statistics, lattice_statistics(hmm, search, rotated), atol=0.01)


def test_on_further_streams_the_likelihood_ratios_multiply(toy):
    hmm, features, search, rng = toy.hmm, speech(toy, 60, 4), Search(), np.random.default_rng(0)
    arcs, scale = decode(hmm, search, hmm.rotate(features)), search.acoustic_scale
    states, further = states_along(hmm.inventory, best_path(arcs)), [np.tanh(features), np.abs(features)]
    fitted = (
        fit_further(hmm, [(x[: states.size], states)], 5, groups, rng)
        for x, groups in zip(further, (2, 3), strict=True)
    )
    streams = [Mixtures(arrays, hmm.speller.pause) for arrays in fitted]
    rows, gains = [m.codebooks.speaker(rng.normal(0, 0.2, (m.row_size // 6, 5))) for m in streams], np.zeros(arcs.size)
    for mixtures, x, row in zip(streams, further, rows, strict=True):
        for i, arc in enumerate(arcs):
            cell = mixtures.codebooks, x[arc["start"] : arc["end"]], states_along(hmm.inventory, arcs[i : i + 1])
            gains[i] += along(*cell, row).sum() - along(*cell).sum()
    sums = [forward(arcs, scale * (arcs["weight"] + change))[-1] for change in (gains, 0)]
    lattices = Lattices(hmm, search, side_by_side(streams))
    lattices.reserve(1)

    (ratio, _), _ = stream(lattices, features, np.hstack(further), np.concatenate(rows)[None], [37])

    assert [m.silent.tolist() for m in streams] == [[True, False, False], [True, False, False, False]]
    assert ratio == pytest.approx((sums[0] - sums[1]) / scale, abs=0.05)


def test_calls_in_one_block_do_not_affect_each_other(toy):
    hmm, calls = toy.hmm, [speech(toy, words, words) for words in (9, 14, 30)]
    speakers = hmm.codebooks.speaker(np.full((hmm.row_size // 6, 5), 0.1))[None]
    lattices, who = Lattices(hmm, Search(), hmm.codebooks), np.zeros((3, 1), np.int64)
    lattices.reserve(3)
    alone = [stream(lattices, call, hmm.rotate(call), speakers, [10_000])[0] for call in calls]
    bounds, slots = np.cumsum([0, *map(len, calls)]), np.array([2, 0, 1])
    for slot in slots:
        lattices.reset(slot)

    settled = lattices.hear(
        joined := np.concatenate(calls), hmm.rotate(joined), Runs(bounds[:-1], bounds[1:], slots), speakers, who
    )

    rest = [np.append(*lattices.pending(slot, speakers, who[0])[:2]) for slot in slots]
    np.testing.assert_allclose(settled + rest, alone, atol=1e-6)


@pytest.mark.parametrize("search", [Search(), Search(beam=0.01, active=4, tokens=1)])
def test_an_endless_sound_neither_breaks_the_lattice_nor_grows_it(toy, search):
    features = toy.hmm.rotate(np.repeat(speech(toy, 3, 0, noise=0)[[12, 20]], 3000, axis=0))

    path = best_path(decode(toy.hmm, search, features))

    assert path["start"][0] == 0 and (path["start"][1:] == path["end"][:-1]).all() and path["end"][-1] > 5900
    assert (GAP in path["label"]) or search.beam > 1
    assert decode(toy.hmm, search, features[:0]).size == 0


def test_slf_holds_the_lattice(toy):
    hmm, features = toy.hmm, toy.hmm.rotate(speech(toy, 8, 1))
    arcs = decode(hmm, Search(), features)

    lines = [*slf_lines(hmm, Search(), arcs, np.arange(len(features)) + 100, "a call")]

    rows = [dict(field.split("=", 1) for field in line.split()) for line in lines]
    times, links = {row["I"]: float(row["t"]) for row in rows if "I" in row}, [row for row in rows if "J" in row]
    assert lines[:2] == ["VERSION=1.0", r"UTTERANCE=a\040call"] and f"N={len(times)} L={arcs.size}" in lines
    for link, arc in zip(links, arcs, strict=True):
        assert (times[link["S"]], times[link["E"]]) == pytest.approx((1 + arc["start"] / 100, 1 + arc["end"] / 100))
        assert float(link["a"]) + float(rows[2]["lmscale"]) * float(link["l"]) == pytest.approx(arc["weight"], abs=0.01)
        assert sum(map(float, re.findall(r",([\d.]+)", link["d"]))) == pytest.approx(
            times[link["E"]] - times[link["S"]]
        )
