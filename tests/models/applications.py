"""Uses a library as its own documentation does, and saves what it answers. Nothing here is ours.

python applications.py NAME FOLDER OUTPUT.npz, where FOLDER holds the voice and its speech.
"""

import pathlib
import sys
import wave

import numpy as np

LINES = ["Clusters compile once", "Invoice 20417 is due on Friday", "THE QUICK BROWN FOX"]


def rapidocr(folder):
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    image = Image.new("RGB", (640, 240), "white")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(image).text((20, 20 + 70 * row), line, "black", ImageFont.load_default(36))
    result = RapidOCR()(np.asarray(image))
    assert list(result.txts) == LINES, result.txts
    return {"boxes": result.boxes, "scores": np.array(result.scores)}


def fastembed(folder):
    from fastembed import TextEmbedding

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = TextEmbedding(name, specific_model_path=str(folder / "minilm"))
    texts = [" ".join(LINES[: 1 + i % 3] * (1 + i)) for i in range(8)]
    return {
        "here": np.array(list(model.embed(texts))),
        "in_workers": np.array(list(model.embed(texts, batch_size=2, parallel=2))),
    }


def piper(folder):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "voice.onnx")
    chunks = voice.synthesize(". ".join(LINES), SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return {"audio": np.concatenate([chunk.audio_float_array for chunk in chunks])}


def silero_vad(folder):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    with wave.open(str(folder / "speech.wav")) as file:
        speech = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
        speech = np.interp(
            np.arange(0, len(speech), file.getframerate() / 16000), np.arange(len(speech)), speech
        )
    audio = torch.tensor(np.concatenate([np.zeros(16000), speech] * 2), dtype=torch.float32)
    model = load_silero_vad(onnx=True)
    spans = [(span["start"], span["end"]) for span in get_speech_timestamps(audio, model)]
    assert len(spans) >= 2
    return {"spans": np.array(spans), "chances": model.audio_forward(audio, 16000).numpy()}


def magika(folder):
    from magika import Magika

    paths = [pathlib.Path(__file__), folder / "speech.wav", folder / "voice.onnx.json"]
    results = Magika().identify_paths(paths)
    assert [result.output.label for result in results] == ["python", "wav", "json"]
    return {"scores": np.array([result.score for result in results])}


if __name__ == "__main__":
    np.savez(sys.argv[3], **globals()[sys.argv[1]](pathlib.Path(sys.argv[2])))
