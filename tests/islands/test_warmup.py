from skerry.engine.jit.cache import create_file_lock
from skerry.islands import warmup


def test_kinds_locked_by_another_worker_are_compiled_last(monkeypatch, tmp_path):
    compiled, kinds = [], frozenset(["gsgp", "hybrid", "mvl", "svm"])
    monkeypatch.setattr("skerry.engine.jit.cache.get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(warmup, "_compile_kind", compiled.append)
    with create_file_lock("SemanticIsland"):
        warmup.warm_up.__wrapped__(kinds)
    assert compiled == ["mvl", "svm", "hybrid", "gsgp"]
