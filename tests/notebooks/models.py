"""Make the two trained models in notebooks/models, from generated data and the lessons' own cells.

python -m tests.notebooks.models remainder storyteller [--train]

Without --train the weights stay, and only the programs are made again. Training rounds differently
on each machine, so afterwards refresh the lesson and check its figures. `remainder` needs PyTorch.
"""

import argparse
import json
import linecache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import opscope as ox

NOTEBOOKS = Path(__file__).resolve().parents[2] / "notebooks"

WORDS = {
    "hero": "mia anna lucy nora tom ben sam leo",
    "colour": "red blue green yellow white black",
    "thing": "kite ball hat book drum boat",
    "place": "garden forest park kitchen barn market",
    "animal": "dog cat fox goat",
}
GIRLS = WORDS["hero"].split()[:4]
OPENINGS = [
    "{hero} found a {colour} {thing} in the {place} .",
    "in the {place} , {hero} found a {colour} {thing} .",
]
REST = (
    "{she} play ##ed with the {thing} until a {animal} took it . {hero} look ##ed all over the "
    "{place} . at last the {animal} came back with the {colour} {thing} , and {she} laugh ##ed ."
)
POSITIONS = 64


def run_cells(lesson, tag, namespace):
    """Run the lesson's code cells that have a tag, with PyTorch switched on."""
    (path,) = (NOTEBOOKS / "lessons").glob(f"{lesson}_*.ipynb")
    namespace["find_spec"] = find_spec  # the lesson imports it in a cell that is not run
    for number, cell in enumerate(json.loads(path.read_text(encoding="utf-8"))["cells"]):
        if tag in cell["metadata"].get("tags", ()):
            source = "".join(cell["source"]).replace("PYTORCH = False", "PYTORCH = True")
            # An op's line is read from where IPython would have put the cell.
            name = f"<cell {number} of lesson {lesson}>"
            linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
            exec(compile(source, name, "exec"), namespace)
    return namespace


def remainder(train):
    lesson = run_cells(15, "model", {"__name__": "lesson", "ox": ox})
    if train:
        trained = train_remainder(lesson["torch"], lesson["Remainder"])
        save(ox.from_torch(trained, np.zeros((4, 2), "int64")), "remainder")
    return run_cells(15, "import", lesson)["program"]


def train_remainder(torch, make_module, steps=4000):
    """After each digit, the answer is the remainder of the number so far."""
    torch.manual_seed(0)
    module = make_module()
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for step in range(steps):
        digits = torch.randint(10, (3 + 10 * step // steps, 128))  # short numbers teach it first
        answers = digits % 7
        for i in range(1, len(digits)):
            answers[i] = (10 * answers[i - 1] + digits[i]) % 7
        loss = torch.nn.functional.cross_entropy(module(digits).flatten(0, 1), answers.flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        report(step, loss)
    return module


def story(rng):
    """Return its tokens. The animal goes with the place, so the opening decides all the rest."""
    chosen = {kind: rng.choice(words.split()) for kind, words in WORDS.items()}
    animals = WORDS["animal"].split()
    chosen["animal"] = animals[WORDS["place"].split().index(chosen["place"]) % len(animals)]
    chosen["she"] = "she" if chosen["hero"] in GIRLS else "he"
    return f"[CLS] {rng.choice(OPENINGS)} {REST} [SEP]".format(**chosen).split()


def storyteller(train):
    lesson = run_cells(16, "model", {"__name__": "lesson", "np": np, "ox": ox})
    if train:
        train_storyteller(lesson)
    else:
        stored = dict(ox.load(ox.example("storyteller")).parameters)
        lesson["vocab"] = stored.pop("vocab")
        lesson["weights"] = {name.removeprefix("weights."): w for name, w in stored.items()}
    return lesson["generate"].program(["mia"], np.int64(POSITIONS))


def train_storyteller(lesson, steps=1200, batch=16):
    """Adam, on opscope's own gradients."""
    rng, width = np.random.default_rng(0), lesson["WIDTH"]
    stories = [story(rng) for _ in range(5000)]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    vocab = ox.Vocab([*special, *sorted({x for each in stories for x in each} - set(special))])
    # The two openings differ by a token. No loss is taken on the padding.
    length = max(map(len, stories))
    rows = [[*each, "[PAD]"][:length] for each in stories]
    corpus = np.array([[vocab.ids[token] for token in row] for row in rows])

    shapes = {"tokens": (len(vocab), width), "positions": (POSITIONS, width)}
    for name in ("first", "second"):
        shapes |= {f"{name}.{part}": (width, width) for part in ("query", "key", "value")}
        shapes |= {f"{name}.up": (width, 2 * width), f"{name}.down": (2 * width, width)}
    shapes["head"] = (width, len(vocab))
    lesson["weights"] = weights = {
        name: ox.tensor(rng.normal(0, 0.1, shape).astype("float32"), requires_grad=True)
        for name, shape in shapes.items()
    }
    means, squares = dict.fromkeys(weights, 0), dict.fromkeys(weights, 0)
    empty = [(np.zeros((batch, 0, width), "float32"),) * 2] * 2
    for step in range(steps):
        ids = rng.choice(corpus, batch)
        logits, _ = lesson["transformer"](ids[:, :-1], empty)
        is_real = ids[:, 1:] != vocab.ids["[PAD]"]
        loss = ox.nn.cross_entropy(logits[is_real], ids[:, 1:][is_real])
        loss.backward()
        rate = 0.005 * min((step + 1) / 100, 1 - step / steps)
        for name, weight in weights.items():
            gradient, weight.grad = weight.grad.numpy(), None
            means[name] = 0.9 * means[name] + 0.1 * gradient
            squares[name] = 0.99 * squares[name] + 0.01 * gradient**2
            with ox.no_grad():
                weight -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
        report(step, loss)
    lesson.update(vocab=vocab, weights={name: w.numpy() for name, w in weights.items()})


def report(step, loss):
    if step % 200 == 199:
        print(f"step {step + 1}: loss {loss.item():.4f}", flush=True)


def save(program, name):
    folder = NOTEBOOKS / "models" / name
    folder.mkdir(exist_ok=True)
    ox.save(program, folder / "model.npz")


def main():
    makers = {"remainder": remainder, "storyteller": storyteller}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=makers)
    parser.add_argument("--train", action="store_true", help="train new weights first")
    arguments = parser.parse_args()
    for name in arguments.names:
        save(makers[name](arguments.train), name)


if __name__ == "__main__":
    main()
