"""What the connector makes of the real vLLM's configuration. No engine is started."""

import importlib
import os
import shutil
from dataclasses import asdict
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from safetensors.torch import save_file
from vllm_rig import BLOCK_TOKENS, MODEL, VARIABLES, write_vision_model


@pytest.fixture(scope="module")
def configure(package):
    # vLLM's configuration sets LD_PRELOAD and more.
    with mock.patch.dict(os.environ), pytest.MonkeyPatch.context() as patch:
        for name, value in VARIABLES.items():
            patch.setenv(name, value)
        from vllm.engine.arg_utils import EngineArgs

        def configure(model, **options):
            return EngineArgs(str(model), enforce_eager=True, **options).create_engine_config()

        # Undoes the plugin.
        patch.setattr(EngineArgs, "create_engine_config", EngineArgs.create_engine_config)
        yield configure


@pytest.fixture
def namer(configure, monkeypatch):
    """For a vLLM that starts after the test has written its files."""
    monkeypatch.setattr("kvyard.vllm._sources.STARTED", float("inf"))
    make = importlib.import_module("kvyard.vllm._identity").Namer
    return lambda model, **options: make(configure(model, **options), BLOCK_TOKENS, None)


def write_model(directory, weight=0.0):
    shutil.copytree(MODEL, directory, ignore=shutil.ignore_patterns("*.safetensors"))
    save_file({"weight": torch.tensor(weight)}, directory / "model.safetensors")
    return directory


def test_each_difference_between_two_servers_changes_its_own_field(namer, tmp_path):
    model, retokenized = write_model(tmp_path / "model"), write_model(tmp_path / "retokenized")
    with (retokenized / "tokenizer.json").open("a") as file:
        file.write("\n")
    usual = asdict(namer(model).identity(None, None))

    def changed(model, salt=None, **options):
        identity = asdict(namer(model, **options).identity(salt, None))
        return [field for field in usual if identity[field] != usual[field]]

    assert changed(write_model(tmp_path / "elsewhere"), max_model_len=512) == []
    assert changed(model, salt="x") == ["domain"]
    assert changed(write_model(tmp_path / "tuned", weight=1.0)) == ["model"]
    assert changed(model, hf_overrides={"rms_norm_eps": 0.1}) == ["config"]
    assert changed(model, tokenizer=str(retokenized)) == ["tokenizer"]
    assert changed(model, dtype="float32") == ["quant"]
    rope = {"rope_type": "default", "rope_theta": 5000}
    assert changed(model, hf_overrides={"rope_parameters": rope}) == ["rope"]


def test_weights_that_vllm_may_not_hold_get_no_name(namer, tmp_path, monkeypatch):
    model = write_model(tmp_path / "model")
    with pytest.raises(Exception, match="do not come from the model's files"):
        namer(model, load_format="dummy")
    monkeypatch.setattr("kvyard.vllm._sources.STARTED", model.stat().st_ctime - 1)
    with pytest.raises(Exception, match="changed after vLLM started"):
        namer(model)


def test_a_vllm_that_resumes_no_prompt_gets_no_blocks(namer):
    with pytest.raises(Exception, match="neither prefix caching nor chunked prefill"):
        namer(MODEL, enable_prefix_caching=False, enable_chunked_prefill=False)


def test_blocks_end_before_an_image_that_vllm_does_not_hash(namer, tmp_path):
    model = write_vision_model(tmp_path / "model")
    place = SimpleNamespace(offset=BLOCK_TOKENS + 1, length=9)
    media = [SimpleNamespace(identifier="renderer0-mm-1-image-0", mm_position=place)]
    for cache_gb, blocks in ((1, 3), (0, 1)):
        made = namer(model, enable_prefix_caching=False, mm_processor_cache_gb=cache_gb)
        chain = made.chain("key", made.identity(None, None), [1] * 3 * BLOCK_TOKENS, media)
        assert len(chain.prefixes) == blocks


def test_the_plugin_adds_the_connector_only_where_it_fits(configure, tiny, monkeypatch, capsys):
    from vllm.config import KVTransferConfig

    monkeypatch.setenv("KVYARD_CONNECTOR", "1")
    importlib.import_module("kvyard._vllm_plugin").register()
    assert configure(MODEL).kv_transfer_config.kv_connector == "KvyardConnector"
    own = KVTransferConfig(kv_connector="ExampleConnector", kv_role="kv_both")
    assert configure(MODEL, kv_transfer_config=own).kv_transfer_config is own
    assert "off: the command has its own --kv-transfer-config" in capsys.readouterr().err
    assert configure(MODEL, runner="pooling").kv_transfer_config is None
    assert "off: the model does not generate text" in capsys.readouterr().err
    if not torch.cpu._is_amx_tile_supported():
        assert configure(tiny("latent")).kv_transfer_config is None
        assert "off: vLLM has turned prefix caching off" in capsys.readouterr().err
    monkeypatch.setenv("KVYARD_CONNECTOR", "0")
    assert configure(MODEL).kv_transfer_config is None


@pytest.mark.parametrize(
    "version, is_known",
    [("0.31.9", 0), ("0.32.0+cpu", 1), ("0.36.1rc1", 1), ("0.37.0", 0), ("1.33", 0), ("dev", 0)],
)
def test_the_plugin_knows_its_range_of_vllm(configure, monkeypatch, capsys, version, is_known):
    from vllm.engine.arg_utils import EngineArgs

    monkeypatch.setenv("KVYARD_CONNECTOR", "1")
    monkeypatch.setattr("vllm.__version__", version)
    monkeypatch.setattr(EngineArgs, "create_engine_config", plain := lambda *_: None)
    importlib.import_module("kvyard._vllm_plugin").register()
    assert (EngineArgs.create_engine_config is not plain) == is_known
    assert (f"and this is vLLM {version}" not in capsys.readouterr().err) == is_known
