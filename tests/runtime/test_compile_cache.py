import jax

from mvmoco_jax.runtime.compile_cache import keep_compiled_programs


def test_programs_go_to_the_users_cache_unless_jax_has_a_folder(tmp_path, monkeypatch):
    changes = {}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(jax.config, "update", changes.__setitem__)
    keep_compiled_programs()
    assert changes == {}
    monkeypatch.setattr(type(jax.config), "jax_compilation_cache_dir", None)
    keep_compiled_programs()
    assert changes["jax_compilation_cache_dir"] == str(tmp_path / "mvmoco/compiled")
