"""Device selection, with mocks of `torch.cuda`."""

import runpy
import sys
from types import SimpleNamespace

import pytest
import torch

from treebank import config
from treebank.errors import TreebankError
from treebank.models import device, device_selection
from treebank.models.device_selection import DEVICE_VARIABLE, Gpu, list_gpus, use_device
from treebank.models.presets import TrainingOptions, make_training_configs
from treebank.models.training import orchestrator
from treebank.operations.pipeline import supervisor

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
LARGE_ENCODER = "FacebookAI/xlm-roberta-large"


@pytest.fixture(autouse=True)
def default_request(monkeypatch):
    monkeypatch.delenv(DEVICE_VARIABLE, raising=False)
    monkeypatch.setattr(device_selection, "_default_device", "auto")
    monkeypatch.setattr(device_selection, "_probed_gpus", {})
    device._resolve_device.cache_clear()
    yield
    device._resolve_device.cache_clear()


@pytest.fixture
def mock_cuda(monkeypatch):
    """Return a function that mocks one GPU for each size in GiB. A size of None has no kernels."""

    def install_gpus(*sizes):
        make_ones = torch.ones

        def make_ones_on_cpu(*shape, device):
            if sizes[device.index] is None:
                raise RuntimeError(f"{NO_KERNEL}\nCompile with TORCH_USE_CUDA_DSA.")
            return make_ones(*shape)

        monkeypatch.setattr(torch, "ones", make_ones_on_cpu)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(sizes))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Mock")
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (sizes[gpu.index] * 2**30,) * 2)

    return install_gpus


def mock_machine(monkeypatch, module, free_gib, core_count=16):
    gpus = [Gpu(f"cuda:{index}", "Mock", size, size) for index, size in enumerate(free_gib)]
    monkeypatch.setattr(module, "list_gpus", lambda: gpus)
    monkeypatch.setattr(module, "count_cores", lambda: core_count)
    monkeypatch.setattr(module, "get_memory_gib", lambda: 128)


@pytest.mark.parametrize(
    ("sizes", "expected", "warning"),
    [((24, 24), "cuda:0", ""), ((None, 24), "cuda:1", "Not all GPUs"), ((None,), "cpu", "Using the CPU")],
)
def test_auto_selects_first_gpu_that_computes(mock_cuda, caplog, sizes, expected, warning):
    mock_cuda(*sizes)
    assert [str(device.get_device()) for _ in range(2)] == [expected] * 2
    assert [message.startswith(warning) and NO_KERNEL in message for message in caplog.messages] == (
        [True] if warning else []
    )


@pytest.mark.parametrize(
    ("requested", "message"),
    [
        ("cuda:0", NO_KERNEL),
        ("cuda:2", "the last GPU is cuda:1"),
        ("mps", "Apple silicon"),
        ("gpu", "Invalid"),
    ],
)
def test_explicit_device_that_fails_is_an_error(mock_cuda, monkeypatch, requested, message):
    mock_cuda(None, 24)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(TreebankError, match=message), use_device(requested):
        device.get_device()


def test_context_overrides_variable_which_overrides_setting(monkeypatch):
    device_selection.set_default_device("cuda:0")
    requests = [device_selection.get_requested_device()]
    monkeypatch.setenv(DEVICE_VARIABLE, "cuda:1")
    with use_device("cpu"), use_device(None):
        requests.append(device_selection.get_requested_device())
    requests.append(device_selection.get_requested_device())
    assert requests == ["cuda:0", "cpu", "cuda:1"]


def test_number_format_and_batch_size_follow_device(mock_cuda, monkeypatch):
    mock_cuda(4, 24, 80)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: (7 + gpu.index, 0))
    results = []
    for index in range(3):
        with use_device(f"cuda:{index}"):
            functions = (device.has_fast_bfloat16, device.has_fast_int8, device.get_inference_batch_positions)
            results.append([function.__wrapped__() for function in functions])  # uncached
    assert results == [[False, False, 1500], [True, False, 6000], [True, False, 12_000]]


def test_list_gpus_reads_probe_output_and_repeats_failed_probe(mock_cuda, monkeypatch, capsys, caplog):
    def run_probe(command, **_):
        monkeypatch.setattr(sys, "argv", command[-2:])
        runpy.run_path(sys.modules[command[-2]].__file__, run_name="__main__")
        return SimpleNamespace(returncode=0, stdout=capsys.readouterr().out)

    monkeypatch.setattr(device_selection, "_has_gpu_driver", lambda: True)
    monkeypatch.setattr(device_selection.subprocess, "run", run_probe)
    mock_cuda(None, 24)
    assert list_gpus() == [Gpu("cuda:1", "Mock", 24, 24)]
    assert f"cuda:0: {NO_KERNEL})" in caplog.text
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert list_gpus() == []


def test_crashed_probe_falls_back_only_under_auto(monkeypatch, caplog):
    monkeypatch.setattr(device_selection, "_has_gpu_driver", lambda: True)
    monkeypatch.setattr(device_selection, "build_module_command", lambda *_: ["false"])
    assert list_gpus() == []
    assert "Using the CPU" in caplog.text
    with pytest.raises(TreebankError, match="status 1"), use_device("cuda:0"):
        list_gpus()


@pytest.mark.parametrize(
    ("free_gib", "core_count", "worker_count", "expected"),
    [
        ((), 16, 0, "cpu " * 8),
        ((), 2, 3, "cpu " * 3),
        ((6,), 16, 0, "cuda:0"),
        ((79,), 16, 0, "cuda:0 " * 8),
        ((9, 24), 16, 0, "cuda:1 cuda:0 cuda:1 cuda:1"),
        ((2, 24), 2, 0, "cuda:1 cuda:1"),
        ((7, 7), 16, 3, "cuda:0 cuda:1 cuda:0"),
    ],
)
def test_parsing_workers_follow_gpu_memory(monkeypatch, free_gib, core_count, worker_count, expected):
    mock_machine(monkeypatch, supervisor, free_gib, core_count)
    assert supervisor.list_parsing_devices(worker_count) == expected.split()


@pytest.mark.parametrize(
    ("free_gib", "expected"),
    [((), "cpu cpu"), ((12,), "cuda:0"), ((24,), "cuda:0 cuda:0"), ((24, 12), "cuda:0 cuda:1")],
)
def test_training_processes_follow_gpu_memory(monkeypatch, free_gib, expected):
    mock_machine(monkeypatch, orchestrator, free_gib)
    configs = make_training_configs(TrainingOptions("fi", "best", "auto", seed=1), "Kissa nukkui.", 12)
    assert orchestrator.list_training_devices(configs) == expected.split()


def test_each_training_process_receives_free_device(monkeypatch, tmp_path):
    mock_machine(monkeypatch, orchestrator, (24, 24))
    script = f'echo ${DEVICE_VARIABLE} > "$1/$2.device"'
    monkeypatch.setattr(
        orchestrator, "build_module_command", lambda *arguments: ["sh", "-c", script, *arguments]
    )
    configs = make_training_configs(TrainingOptions("fi", "best", "auto", seed=1), "Kissa nukkui.")
    orchestrator.train_ensemble(tmp_path, configs, lambda *_: None)
    devices = {path.stem: path.read_text().strip() for path in tmp_path.glob("*.device")}
    assert devices.keys() == configs.keys()
    assert (devices["supar"], devices["stanza"]) == ("cuda:0", "cuda:1")


@pytest.mark.parametrize(
    ("language", "preset", "encoder", "cuda_memory_gib", "expected"),
    [
        ("fi", "best", "auto", 11.7, LARGE_ENCODER),
        ("en", "best", "auto", 80, LARGE_ENCODER),
        ("fi", "best", "auto", 8, "FacebookAI/xlm-roberta-base"),
        ("fi", "standard", "auto", 80, "FacebookAI/xlm-roberta-base"),
        ("fi", "best", "custom", 80, "custom"),
    ],
)
def test_best_preset_uses_large_encoder_on_gpu(language, preset, encoder, cuda_memory_gib, expected):
    configs = make_training_configs(TrainingOptions(language, preset, encoder, 1), "Kissa.", cuda_memory_gib)
    assert {configs[name].encoder for name in ("stanza", "supar", "tagger", "segmenter")} == {expected}


def test_device_setting_is_validated_and_omitted_from_backups(tmp_path):
    (tmp_path / config.SETTINGS_FILE).write_text('language = "fi"\n\n[queue]\naccuracy = 98\n')
    config.write_setting(tmp_path, "device", "cuda:1")
    with pytest.raises(TreebankError, match="device must be auto, cpu, mps, or cuda:N"):
        config.write_setting(tmp_path, "device", "cuda")
    assert config.read_settings(tmp_path).device == "cuda:1"
    assert "cuda" not in config.dump_portable_settings(tmp_path)
