"""Write projects.tar.xz beside this file. It runs only in a checkout of commit 673369f: see README.md."""

import json
import os
import random
import sys
import tarfile
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
from click.testing import CliRunner
from safetensors.torch import load_file, save_file

from tests.factories import Person
from tests.support import RAW, SEED, parse_pending
from tests.toy_grammar import sentences, write_profile
from treebank.cli.main import treebank
from treebank.formats import conllu
from treebank.models.fitting import fit
from treebank.models.network import Network
from treebank.models.pretrained_encoder import PretrainedEncoder
from treebank.models.recipes import Recipe
from treebank.models.supar_parser import SuparParser
from treebank.operations import accounts, replacing
from treebank.operations.learning import training
from treebank.operations.searching import Scope
from treebank.operations.workbench import audits
from treebank.progress import unreported
from treebank.project import create_project, open_project
from treebank.search.changes import Change
from treebank.storage.tables import User
from treebank.terms import TIERS, Role
from treebank.web.app import create_app

PASSWORD = "stored password"
NOISE_SCALE = 0.03  # relative to each output of a linear layer
NOISY_RUN_COUNT = 8
METHODS = ("parser", "seq2seq", "classification")
OUTPUT = Path("output")
train_pair, save_network = training.train_pair, Network.save


def run(project, *arguments):
    with patch("treebank.project.open_project", return_value=nullcontext(project)):
        arguments = list(map(str, ("-C", project.folder, *arguments)))
        result = CliRunner().invoke(treebank, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def quantize(tensor):
    """Round a large matrix to multiples of a power of two near its standard deviation, so it compresses."""
    if not tensor.is_floating_point() or tensor.numel() < 10_000 or not tensor.any():
        return tensor
    step = 2 ** (1.3 * tensor.float().std()).log2().floor()
    return ((tensor.float() / step).round() * step + 0.0).to(tensor.dtype)  # adding 0.0 replaces -0.0


def quantize_files(directory):
    for path in directory.rglob("weights.safetensors"):
        save_file({key: quantize(tensor) for key, tensor in load_file(path).items()}, path)
    for path in directory.rglob("*.pt"):
        checkpoint = torch.load(path)
        checkpoint["model"] = {key: quantize(tensor) for key, tensor in checkpoint["model"].items()}
        torch.save(checkpoint, path)
    return directory


def save_quantized(network, directory):
    save_network(network, directory)
    quantize_files(directory)


def write_encoder(trees):
    forms = sorted({form.lower() for tree in trees for form in tree.forms} | {"with", "of"})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *forms]
    tokenizer = transformers.BertTokenizer({piece: index for index, piece in enumerate(pieces)})
    tokenizer.save_pretrained("tiny-bert")
    transformers.set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=64, **sizes)
    transformers.BertModel(config).save_pretrained("tiny-bert")
    # Pretrain it as a parser's encoder, at the learning rate of new weights. Else the parsers never agree.
    with patch.object(PretrainedEncoder, "pretrained_parameters", return_value=[]):
        fit(SuparParser, trees, Recipe("tiny-bert", 1000, 60, seed=1), Path("pretraining"), unreported)
    SuparParser.restore(Path("pretraining")).encoder.model.float().save_pretrained("tiny-bert")


def write_stable_output(project, name, lines, *command):
    """Write NAME.txt and NAME.conllu for the input lines whose annotation does not change under noise."""

    def add_noise(module, inputs, output):
        if isinstance(module, torch.nn.Linear):
            return output * (1 + NOISE_SCALE * torch.randn_like(output))
        return None

    def annotate(lines):
        (OUTPUT / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
        output = run(project, *command, OUTPUT / f"{name}.txt", "--format", "lines")
        (OUTPUT / f"{name}.conllu").write_text(output)
        blocks = (block.splitlines() for block in output.strip().split("\n\n"))
        return [[row.split("\t")[:8] for row in rows if not row.startswith("#")] for rows in blocks]

    with torch.nn.modules.module.register_module_forward_hook(add_noise):
        noisy_runs = [annotate(lines) for _ in range(NOISY_RUN_COUNT)]
    results = zip(lines, annotate(lines), *noisy_runs, strict=True)
    stable_lines = [line for line, *trees in results if all(tree == trees[0] for tree in trees)]
    print(name, len(stable_lines), "of", len(lines), "lines are stable")
    annotate(stable_lines[:20])


def create_clients(project):
    roles = {"annotator1": Role.ANNOTATOR, "annotator2": Role.ANNOTATOR, "admin": Role.ADMIN}
    app = create_app(project)
    return {name: Person(app, name, role) for name, role in roles.items()}


def save(client, **options):
    client.do("save", despite_faults=True, **options)
    return client.view["id"]


def replace(project, admin, query, key, value):
    with project.sessions.begin() as session:
        user, change = session.get(User, admin.id), Change(node="N", key=key, value=value)
        return replacing.apply(session, user, query, Scope(TIERS), change, datetime.now(UTC)).id


def annotate_text(project, first, second, admin):
    """Return the sentence id of each scenario."""
    ids = {}
    for name in ("human", "restored", "rejected"):
        ids[name] = first.next(corpus="lines")
        first.step("tag", word=1, column="misc", value="Gloss=first")
        first.do("reject", reason="not a sentence") if name == "rejected" else save(first, checked_whole=True)
    first.open(ids["restored"]).step("tag", word=1, column="misc", value="Gloss=second")
    save(first)
    first.open(ids["restored"]).do("restore", number=2)
    run(project, "config", "queue.audit_share", "100")
    ids["audited"] = first.next(corpus="lines")
    save(first)
    run(project, "config", "queue.audit_share", "0")
    queued = [row["id"] for row in admin.call("GET", "/sentences?state=queued&corpus=raw")["sentences"]]
    ids["split"], ids["joined"], ids["flagged"] = queued[0], queued[2], queued[4]
    admin.open(ids["split"]).do("split", word=3)
    admin.open(ids["joined"]).do("join")
    admin.do("skip")
    first.open(ids["flagged"]).post("notes", text="Check the attachment.", flag=True)
    replace(project, admin, "N [form=a]", "lemma", "an")
    undone_id = replace(project, admin, "N [upos=DET]", "lemma", "determiner")
    with project.sessions.begin() as session:
        replacing.undo(session, undone_id)
    agreed = admin.call("GET", "/sentences?state=agreed&corpus=returned")["sentences"]
    ids["sent_back"] = next(row["id"] for row in agreed if row["revision"] > 1)
    with project.sessions.begin() as session:
        corpus_id = session.get(audits.Sentence, ids["sent_back"]).corpus_id
        audits.send_back(session, session.get(User, admin.id), corpus_id, None)
    for tier in ("gold", "agreed"):
        rows = admin.call("GET", f"/sentences?state={tier}")["sentences"]
        ids[f"{tier}_after_undo"] = max(rows, key=lambda row: row["revision"])["id"]
    ids["gold_replaced"] = admin.call("GET", "/sentences?state=human&corpus=seed")["sentences"][0]["id"]
    run(project, "config", "queue.double_share", "100")
    ids["second_opinion_given"] = first.next(corpus="lines")
    save(first)
    assert second.next() == ids["second_opinion_given"]
    second.step("attach", word=1, deprel="dep")
    second.step("tag", word=1, column="lemma", value="disputed")
    save(second)
    ids["second_opinion_pending"] = first.next(corpus="lines")
    save(first)
    run(project, "config", "queue.double_share", "0")
    ids["draft"] = first.next(corpus="lines")
    first.step("take", name="stanza")
    first.step("attach", word=1, deprel="dep")
    first.step("tag", word=2, column="lemma", value="undone")
    first.step("undo")
    first.step("tag", word=1, column="lemma", value="drafted")
    first.step("annotate", comments=["note = from the draft"])
    return ids


def answer_discriminant(client):
    discriminant = client.view["readings"]["discriminants"][0]
    fields = {key: discriminant[key] for key in ("kind", "key", "start", "end")}
    client.step("decide", **fields, holds=not discriminant["is_shown"])


def write_snapshot(project, name, clients, ids):
    admin = clients["admin"]
    expected = {
        "tokens": {user: client.headers["Authorization"].split()[1] for user, client in clients.items()},
        "password": PASSWORD,
        "ids": ids,
        "status": admin.status(),
        "histories": {key: admin.history(sentence_id) for key, sentence_id in ids.items()},
        "draft": clients["annotator1"].open(ids["draft"]).view,
    }
    (OUTPUT / f"{name}.json").write_text(json.dumps(expected, indent=1))
    run(project, "export", "--all", "-o", OUTPUT / f"{name}-export.conllu")
    run(project, "backup", OUTPUT / f"{name}-backup.zip")


def train(project, encoder, effort):
    settings = {
        "selection.min_precision": 0, "queue.audit_share": 0, "splits.held_out": 0,
        "training.preset": "quick", "training.encoder": encoder,
    }  # fmt: skip
    for key, value in settings.items():
        run(project, "config", key, value)
    print(run(project, "train", "--effort", effort))


def build_text_project(project):
    trees = sorted(conllu.loads(SEED.read_text()), key=lambda tree: len(tree.words))
    seed = trees[1:120:2] + trees[120:220]
    write_encoder(trees[:220])
    Path("seed.conllu").write_text(conllu.dumps(seed))
    run(project, "import", "seed.conllu")
    train(project, "none,tiny-bert", 2.5)
    run(project, "models", "export", OUTPUT / "model.zip")
    for method in METHODS:
        run(project, "fragments", "train", "--method", method, "--effort", 0.05)
    variants = [tree.text.replace(" the ", " a ") for tree in trees[:220] if " the " in tree.text]
    Path("variants.txt").write_text("\n".join(variants))
    parsed = conllu.loads(run(project, "parse", "variants.txt", "--format", "lines"))
    agreed = [tree.text for tree in parsed if tree.comment("parsers_agree") == "yes"]
    disputed = [text for text in variants if text not in agreed]
    Path("lines.txt").write_text("\n".join(agreed[2:8] + disputed[:12]))
    Path("returned.txt").write_text("\n".join(agreed[:2]))
    Path("raw.txt").write_text("\n\n".join(RAW.read_text().split("\n\n")[:2]))
    run(project, "load", "lines.txt", "returned.txt", "--format", "lines")
    run(project, "load", "raw.txt", "--format", "text", "--meta", "genre=sample")
    parse_pending(project)
    clients = create_clients(project)
    with project.sessions.begin() as session:
        accounts.set_password(session.get(User, clients["annotator1"].id), PASSWORD)
    ids = annotate_text(project, *clients.values())
    run(project, "release", "1.0", "-o", OUTPUT / "release", "--despite-faults")
    write_snapshot(project, "text", clients, ids)
    write_stable_output(project, "parse", [tree.text for tree in seed[:80]], "parse")
    lines = [tree.text.replace(" ", " of " if index % 2 else " ", 1) for index, tree in enumerate(seed[:60])]
    for method in METHODS:
        write_stable_output(project, f"fragments-{method}", lines, "fragments", "predict", "--method", method)


def build_hpsg_project(project):
    texts = sentences(80, 1)
    run(project, "hpsg", "import", write_profile(Path("gold"), texts[:60], "forest", rejected=texts[:1]))
    train(project, "tiny-bert", 0.5)
    run(project, "config", "selection.min_precision", 100)
    long_texts = [text for text in texts[60:] if len(text.split()) == 7]
    for name, subset in (("forest", long_texts[:3]), ("results", long_texts[3:5])):
        run(project, "hpsg", "load", write_profile(Path(name), subset, name, is_treebanked=False))
    parse_pending(project)
    clients = create_clients(project)
    client = clients["annotator1"]
    ids = {"human": client.next()}
    while client.view["readings"]["discriminants"]:
        answer_discriminant(client)
    save(client)
    ids["rejected"] = client.next()
    client.do("reject", reason="no reading is correct")
    ids["draft"] = client.next()
    answer_discriminant(client)
    write_snapshot(project, "hpsg", clients, ids)
    run(project, "hpsg", "export", OUTPUT / "profiles")


def clear_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive_path = Path(__file__).resolve().with_name("projects.tar.xz")
    os.chdir(sys.argv[1])
    OUTPUT.mkdir()
    random.seed(0)
    training.train_pair = lambda *arguments: quantize_files(train_pair(*arguments))
    Network.save = save_quantized
    for name, build in (("text", build_text_project), ("hpsg", build_hpsg_project)):
        create_project(Path(name), "en")
        with open_project(Path(name)) as project:
            build(project)
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        archive.add(OUTPUT, ".", filter=clear_owner)
