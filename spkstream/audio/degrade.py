"""What a telephone call does to speech: rooms, noise, handsets, codecs and lost packets, drawn at random.

Training and enrolment hear degraded copies, so that a change of channel does not look like a change of speaker.
Samples here are float32 in -1..1 at 8 kHz, except where a function says int16.
"""

import copy
import io
from collections.abc import Collection, Sequence
from typing import Literal, TypeVar, get_args

import numpy as np

from spkstream.audio import RATE, amr, g711
from spkstream.audio.convert import quantise
from spkstream.audio.filters import convolve, smooth

T = TypeVar("T")
Kind = Literal["room", "noise", "handset", "codec", "loss"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Codec = Literal["ulaw", "alaw", "gsm", "amr", "mp3", "opus"]
CODECS: tuple[Codec, ...] = get_args(Codec)
_CODEC_ODDS = (0.25, 0.15, 0.32, 0.12, 0.08, 0.08)
_CHANCES: dict[Kind, float] = {"room": 0.3, "noise": 0.8, "handset": 0.9, "codec": 0.7, "loss": 0.15}
_PACKET = 160
_FULL_SCALE = 32768
_STEPS, _HERTZ, _WINDOW = np.linspace(0, 1, 65), np.linspace(1, RATE / 2, 65), np.hanning(129)[:-1]


def to_floats(samples: np.ndarray) -> np.ndarray:
    return samples * np.float32(1 / _FULL_SCALE)


def to_int16(audio: np.ndarray) -> np.ndarray:
    return quantise(audio * _FULL_SCALE)


def pick(choices: Sequence[T], rng: np.random.Generator) -> T:
    return choices[int(rng.integers(len(choices)))]


def _rms(audio: np.ndarray) -> float:
    return float(np.sqrt(audio @ audio / max(audio.size, 1))) + 1e-9


def _filter_of(decibels: np.ndarray) -> np.ndarray:
    """A linear-phase filter with these gains at 65 even steps from 0 to 4 kHz."""
    return np.fft.irfft(10 ** (decibels / 20)).reshape(2, -1)[::-1].ravel() * _WINDOW


def _ripple(rng: np.random.Generator, depth: float) -> np.ndarray:
    knots = rng.integers(4, 13)
    return np.interp(_STEPS * (knots - 1), np.arange(knots), rng.uniform(-depth, depth, knots))


def handset(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another microphone: an uneven, tilted response, usually a telephone band, and sometimes overload."""
    gains = _ripple(rng, rng.uniform(2, 9)) + rng.uniform(-5, 5) * (2 * _STEPS - 1)
    if rng.random() < 0.8:
        order = rng.integers(2, 7)
        gains -= 10 * np.log10(1 + (rng.uniform(100, 420) / _HERTZ) ** (2 * order))
        gains -= 10 * np.log10(1 + (_HERTZ / rng.uniform(3000, 3900)) ** (10 * order))
    audio = convolve(audio, _filter_of(gains))
    if rng.random() < 0.15:
        limit = np.float32(_rms(audio) * rng.uniform(2, 6))
        audio = np.tanh(audio / limit) * limit
    return audio


def room(audio: np.ndarray, rng: np.random.Generator, responses: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Reverberation: one of `responses`, or a direct path with a decaying tail, RT60 0.1 to 0.6 s."""
    if responses and rng.random() < 0.25:
        response = pick(responses, rng)
        return convolve(audio, response[max(np.abs(response).argmax() - 8, 0) :][: RATE // 2])
    times = np.arange(int(rng.uniform(0.1, 0.6) * RATE))
    tail = rng.standard_normal(times.size) * 1e-3 ** (times / times.size) * (times > rng.integers(8, 80))
    tail *= 10 ** (-rng.uniform(0, 15) / 20) / np.linalg.norm(tail)
    tail[0] = 1
    return convolve(audio, tail)


def coloured_noise(size: int, rng: np.random.Generator) -> np.ndarray:
    """Steady noise, from hiss to rumble."""
    noise = rng.standard_normal(min(size, 4 * RATE), np.float32)
    smooth(noise, rng.uniform(-0.2, 0.98))
    return np.resize(convolve(noise, _filter_of(_ripple(rng, 8))), size)


def excerpt(recordings: Sequence[np.ndarray], size: int, rng: np.random.Generator) -> np.ndarray:
    """One of `recordings`, looped from a random start, at unit level."""
    chosen = pick(recordings, rng)
    start = rng.integers(chosen.size)
    piece = np.resize(np.concatenate([chosen[start : start + size], chosen[: min(start, size)]]), size)
    return piece / np.float32(_rms(piece))


def add_noise(audio: np.ndarray, noise: np.ndarray, snr: float) -> np.ndarray:
    """Add noise of the same length at a signal-to-noise ratio in dB, measured over the whole recording."""
    return audio + noise * np.float32(_rms(audio) / _rms(noise) * 10 ** (-snr / 20))


def _through_ffmpeg(samples: np.ndarray, encoder: str, decoder: str, bit_rate: int) -> np.ndarray:
    import av
    import soxr

    coder, player = av.CodecContext.create(encoder, "w"), av.CodecContext.create(decoder, "r")
    assert isinstance(coder, av.AudioCodecContext) and isinstance(player, av.AudioCodecContext)
    coder.sample_rate = player.sample_rate = RATE
    coder.layout = player.layout = "mono"
    coder.format, coder.bit_rate = "s16p" if encoder == "libmp3lame" else "s16", bit_rate
    coder.options = {"compression_level": "7" if encoder == "libmp3lame" else "1"}
    frame = av.AudioFrame.from_ndarray(np.pad(samples, (0, 2048))[None], format=coder.format.name, layout="mono")
    frame.sample_rate, frame.pts = RATE, 0
    frames = [heard for packet in [*coder.encode(frame), *coder.encode(None)] for heard in player.decode(packet)]
    audio = np.concatenate([heard.to_ndarray()[0] for heard in frames])
    audio = to_floats(audio) if audio.dtype == np.int16 else audio
    return soxr.resample(audio, frames[0].sample_rate, RATE)[: samples.size]


def codec(audio: np.ndarray, name: str, rng: np.random.Generator) -> np.ndarray:
    """Encode and decode with one of `CODECS`, at a bit rate that telephones and recorders use."""
    samples = to_int16(audio)
    if name == "ulaw":
        return to_floats(g711.ULAW.take(g711.encode_ulaw(samples)))
    if name == "alaw":
        return to_floats(g711.ALAW.take(g711.encode_alaw(samples)))
    if name == "amr":
        return to_floats(amr.round_trip(samples, int(rng.choice(amr.BIT_RATES))))
    if name == "gsm":
        import soundfile

        coded = io.BytesIO()
        soundfile.write(coded, samples, RATE, "GSM610", format="WAV")
        coded.seek(0)
        return soundfile.read(coded, frames=samples.size, dtype="float32")[0]
    encoder, decoder, rates = {
        "mp3": ("libmp3lame", "mp3float", [8000, 16000, 24000]),
        "opus": ("libopus", "libopus", [6000, 8000, 12000]),
    }[name]
    return _through_ffmpeg(samples, encoder, decoder, int(rng.choice(rates)))


def line(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An ordinary telephone line, for int16 samples: a sharp band of about 300 to 3400 Hz, then G.711."""
    gains = -10 * np.log10(1 + (rng.uniform(200, 360) / _HERTZ) ** (2 * rng.integers(3, 9)))
    gains -= 10 * np.log10(1 + (_HERTZ / rng.uniform(3250, 3650)) ** (20 * rng.integers(2, 6)))
    return to_int16(codec(convolve(to_floats(samples), _filter_of(gains)), "ulaw", rng))


def lose_packets(audio: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Lose this share of the 20 ms packets. The receiver plays silence, or the last packet again."""
    packets = np.pad(audio, (0, -audio.size % _PACKET)).reshape(-1, _PACKET)
    lost = np.flatnonzero(rng.random(len(packets)) < share)
    packets[lost] = packets[lost - 1] * np.float32(0.7 * rng.integers(2))
    return packets.ravel()[: audio.size]


def change_speed(samples: np.ndarray, factor: float) -> np.ndarray:
    """Play int16 samples faster. Pitch and formants move too, so the result is a new voice."""
    import soxr

    return samples if factor == 1 else to_int16(soxr.resample(to_floats(samples), RATE * factor, RATE))


class Degrader:
    """Draws a channel at random for each recording.

    `talkers` make babble, `noises` are recordings of noise, and `responses` are room impulse responses. With none of
    them, noise and rooms are synthetic.
    """

    def __init__(
        self,
        kinds: Collection[Kind] = KINDS,
        *,
        codecs: Collection[str] = CODECS,
        talkers: Sequence[np.ndarray] = (),
        noises: Sequence[np.ndarray] = (),
        responses: Sequence[np.ndarray] = (),
    ) -> None:
        self._kinds, self._talkers, self.noises, self._responses = kinds, talkers, noises, responses
        self._odds = np.array([odds * (name in codecs) for name, odds in zip(CODECS, _CODEC_ODDS, strict=True)])

    def only(self, kinds: Collection[Kind]) -> "Degrader":
        """The same, with no damage but these kinds."""
        fewer = copy.copy(self)
        fewer._kinds = [kind for kind in self._kinds if kind in kinds]
        return fewer

    def _noise(self, size: int, babble: bool, rng: np.random.Generator) -> np.ndarray:
        draw = rng.random()
        if draw < 0.35 and babble and self._talkers:
            return np.sum([excerpt(self._talkers, size, rng) for _ in range(rng.integers(3, 9))], axis=0)
        return excerpt(self.noises, size, rng) if draw > 0.7 and self.noises else coloured_noise(size, rng)

    def __call__(self, samples: np.ndarray, rng: np.random.Generator, *, babble: bool = True) -> np.ndarray:
        """Return a degraded copy of int16 samples, of the same length."""
        if not samples.size:
            return samples
        chosen = {kind for kind in KINDS if rng.random() < _CHANCES[kind] and kind in self._kinds}
        audio = to_floats(samples)
        if "room" in chosen:
            audio = room(audio, rng, self._responses)
        if "noise" in chosen:
            audio = add_noise(audio, self._noise(audio.size, babble, rng), rng.uniform(6, 26))
        if "handset" in chosen:
            audio = handset(audio, rng)
        audio = audio * np.float32(10 ** rng.uniform(-1.2, -0.03) / (np.abs(audio).max() + 1e-9))
        if "codec" in chosen and self._odds.any():
            audio = codec(audio, str(rng.choice(CODECS, p=self._odds / self._odds.sum())), rng)
        if "loss" in chosen:
            audio = lose_packets(audio, rng.uniform(0.01, 0.08), rng)
        return to_int16(audio)
