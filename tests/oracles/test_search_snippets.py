"""Runs the manual's code for FAISS and LangChain, which tests/test_docs.py leaves out."""

from pathlib import Path

import numpy as np
import pytest
from doc_blocks import blocks_of

from gridood.dpp import select

PAGE = Path(__file__).parents[2] / "docs/selection.md"


def run_snippet(library, **names):
    blocks = blocks_of(PAGE.read_text("utf-8"))
    (block,) = (block for block in blocks if block.marker == "not run" and library in block.detail)
    names["select"] = select
    exec(block.code, names)
    return names


@pytest.mark.oracle("faiss")
@pytest.mark.parametrize("distinct", [0, 4, 20, 200])
def test_after_faiss_a_page_has_no_copy_and_no_padding(distinct):
    import faiss

    vectors = np.random.default_rng(0).standard_normal((distinct, 32), np.float32).repeat(3, 0)
    faiss.normalize_L2(vectors)
    index, query = faiss.IndexFlatIP(32), np.ones(32, np.float32)
    index.add(vectors)
    page = run_snippet("faiss", index=index, query=query)["page"]
    assert len(page) == min(10, len(vectors))
    assert len(set(page // 3)) == min(10, distinct)
    assert (vectors[page[:1]] @ query).tolist() == pytest.approx(sorted(vectors @ query)[-1:])


@pytest.mark.slow
@pytest.mark.oracle("langchain_core")
def test_inside_langchain_a_page_has_no_copy():
    from langchain_core.embeddings import DeterministicFakeEmbedding
    from langchain_core.vectorstores import InMemoryVectorStore

    store = InMemoryVectorStore(DeterministicFakeEmbedding(size=32))
    retriever = run_snippet("LangChain", store=store)["retriever"]
    assert retriever.invoke("text 7") == []
    store.add_texts([f"text {i}" for i in range(50)] * 3)
    texts = [hit.page_content for hit in retriever.invoke("text 7")]
    assert (texts[0], len(set(texts))) == ("text 7", 10)
