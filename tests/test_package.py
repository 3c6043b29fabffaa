import subprocess
import sys

import pytest

import gridood


@pytest.mark.slow
def test_the_ops_and_the_code_load_nothing_heavy_but_torch():
    program = (
        "import sys, gridood; assert 'torch' not in sys.modules;"
        "gridood.ops, gridood.GridCode, gridood.dpp_kernel;"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "torch" in loaded
    assert not loaded & {"matplotlib", "rich", "safetensors", "nvtx"}


def test_exports_are_listed_and_resolve():
    assert set(gridood.__all__) <= set(dir(gridood))
    assert all(getattr(gridood, name).__name__.endswith(name) for name in gridood.__all__)
    with pytest.raises(AttributeError, match="Gridcode"):
        _ = gridood.Gridcode
