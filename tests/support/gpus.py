import types

import torch

CUDA = torch.device("cuda", 0)


def pretend_gpu(monkeypatch, capability, gib=16, built_for=(50, 70, 75, 80, 90)):
    """Answer torch's questions about a GPU. Nothing can run on it."""
    answers = {
        "get_device_capability": capability,
        "get_device_name": "Test GPU",
        "get_device_properties": types.SimpleNamespace(total_memory=gib * 2**30),
        "get_arch_list": [f"sm_{number}" for number in built_for],
        "device_count": 8,
        "is_bf16_supported": True,  # as torch says on a V100, where it is emulated
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
