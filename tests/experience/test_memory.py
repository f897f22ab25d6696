from types import SimpleNamespace

import pytest

from rlkit.experience import memory

STAT = "anon 400\nactive_file 100\ninactive_file 150\nslab_reclaimable 50\n"


@pytest.mark.parametrize(
    ("limit", "current", "free"), [(1000, 700, 600), (300, 700, 0), (1000, None, 1000), ("max", 700, 5000)]
)
def test_what_a_container_holds_is_not_free(limit, current, free, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=5000))
    for name, content in {"max": limit, "current": current, "stat": STAT}.items():
        if content is not None:
            (tmp_path / f"memory.{name}").write_text(str(content))
    assert memory.available_bytes() == free
