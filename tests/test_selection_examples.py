"""The examples that compare ways to select. Only the tests marked `oracle` load a model."""

import importlib
import json
import math
from pathlib import Path

import pandas as pd
import pytest
import torch
from matplotlib import cbook

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    torch.manual_seed(0)
    return importlib.import_module


def saved(path, **columns):
    pd.DataFrame(columns).to_json(path, orient="records", lines=True)
    return path


def test_the_rivals_pass_over_a_near_copy(example):
    rivals = example("comparing")
    items = torch.tensor([[[1, 0.1], [1, 0.11], [1, 0.12], [0.6, -0.8]]])
    query = torch.tensor([[1.0, 0]])
    assert rivals.mmr(items, 2, query).tolist() == [[0, 3]]
    assert rivals.mmr(items, 2, query, weight=1).tolist() == [[0, 1]]
    assert rivals.k_means(items, 2).tolist() == [[1, 3]]


@pytest.mark.oracle("langchain_core")
def test_the_examples_mmr_is_langchains(example):
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

    items, query = torch.randn(50, 8), torch.randn(8)
    expected = maximal_marginal_relevance(query.numpy(), items.tolist(), 0.7, k=10)
    assert example("comparing").mmr(items, 10, query, 0.7).tolist() == expected


def test_the_catalogue_has_subjects_as_queries(example, tmp_path):
    entry = "Package: {}\nSource: chess (1.0)\nDescription: a game\nTag: {}\nSection: games\n\n"
    index = "".join(entry.format(f"p{i:02}", "role::data,\n game::board:chess") for i in range(20))
    index += entry.format("rare", "game::card") + entry.format("bare", "role::data, game::TODO")
    write = example("debian_catalogue").main
    write(index, tmp_path)
    documents = pd.read_json(tmp_path / "documents.jsonl", lines=True)
    assert documents.iloc[-1, :4].to_list() == ["rare", "rare: a game", "chess", "games"]
    assert json.loads((tmp_path / "queries.jsonl").read_text()) == {
        "text": "game board chess",
        "relevant": documents["id"].to_list()[:-1],
    }
    with pytest.raises(FileExistsError):
        write(index, tmp_path)


def test_a_page_is_measured_by_rank_and_source(example):
    documents = pd.DataFrame({"id": list("abcdefghij"), "source": list("xxxyyzzzzz")})
    queries = pd.DataFrame({"relevant": [["a", "c"]]})
    found = example("rerank").measures(torch.arange(10)[None], documents, queries)
    expected = [(1 + 1 / 2) / (1 + 1 / math.log2(3)), 3, 1]
    assert [value.item() for value in found.values()] == pytest.approx(expected)


@pytest.mark.slow
def test_reranking_shows_more_relevant_sources(example, tmp_path):
    topics = torch.randn(4, 64)
    sources = topics.repeat_interleave(10, 0) + torch.randn(40, 64)
    copies = sources.repeat_interleave(3, 0) + 0.01 * torch.randn(120, 64)
    ids = torch.arange(120)
    documents = {"id": ids.tolist(), "source": (ids // 3).tolist(), "embedding": copies.tolist()}
    queries = {"relevant": ids.view(4, 30).tolist(), "embedding": topics.tolist()}
    found = example("rerank").main(
        saved(tmp_path / "documents.jsonl", **documents),
        saved(tmp_path / "queries.jsonl", **queries),
    )["relevant sources"]
    assert found["select, diversity 0.5"] > 9 > 5 > max(found["top-k"], found["random"])


@pytest.mark.slow
def test_a_coreset_finds_every_class(example, tmp_path):
    labels = torch.arange(200) % 8
    items = torch.randn(8, 32)[labels] + 0.3 * torch.randn(200, 32)
    file = saved(tmp_path / "texts.jsonl", label=labels.tolist(), embedding=items.tolist())
    found = example("coreset").main(file, [8])["8 labels"]
    assert found["coreset"] == 1 > 0.8 > found["random"]
    with pytest.raises(SystemExit, match="The pool has 100 texts"):
        example("coreset").main(file, [101])


@pytest.mark.slow
def test_pruning_keeps_the_rare_tokens(example):
    kinds = torch.randn(3, 33, 48)
    tokens = torch.cat([kinds[:, :1].expand(3, 225, 48), kinds[:, 1:]], 1)
    tokens = tokens + 0.01 * torch.randn_like(tokens)
    found = example("token_pruning").compare(tokens, lambda kept: kept.amax(1, keepdim=True))
    assert found["cosine"]["select"] > 0.999 > 0.98 > found["cosine"]["random"]


@pytest.mark.slow
@pytest.mark.oracle("sentence_transformers")
def test_minilm_embeds_texts_by_meaning(example, tmp_path):
    texts = ["I lost my card", "My card is missing", "What is the exchange rate?"]
    _, embeddings = example("comparing").read_texts(saved(tmp_path / "texts.jsonl", text=texts))
    _, alike, unlike = embeddings @ embeddings[0]
    assert alike > 0.7 > 0.3 > unlike


@pytest.mark.slow
@pytest.mark.oracle("sentence_transformers")  # Only those who install the oracles get a download.
def test_dinov2_is_split_without_a_change_and_pruned(example, monkeypatch):
    from transformers import AutoModel

    pruning = example("token_pruning")
    photograph = Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    cosines = pruning.main([photograph, photograph])["cosine"]
    assert 1 > cosines["select"] > 0.5
    monkeypatch.setattr(pruning, "compare", lambda tokens, finish: finish(tokens))
    whole = AutoModel.from_pretrained(pruning.MODEL)(pruning.pixels_of(photograph)[None])
    torch.testing.assert_close(pruning.main([photograph]), whole.last_hidden_state)
