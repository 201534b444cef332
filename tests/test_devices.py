"""The GPU path: its kernels on the CPU, its jobs on a pretend device, and both on CUDA where there is one."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import on_device
import pretend_gpu
import pytest
import torch
import twin
from hypothesis import given
from hypothesis import strategies as st

from faceshell.avatar.pixels import blur, convolved
from faceshell.splats import accelerated, moving
from faceshell.splats.compiled import CompiledView
from faceshell.splats.raster import Trainable

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def assert_draw_alike(ours, theirs, inputs, atol=1e-3):
    """In their images, and in their gradients."""
    images = [draw(*inputs).cpu() for draw in (ours, theirs)]
    torch.testing.assert_close(*images, atol=atol, rtol=0)
    upstream, wanted = torch.randn(images[0].shape), [each for each in inputs if each.requires_grad]
    for first, second in zip(*(torch.autograd.grad(each, wanted, upstream) for each in images), strict=True):
        assert (first - second).norm() <= 10 * atol * second.norm() + 1e-6


def trainable_scene(seed):
    torch.manual_seed(seed)
    (gaussians, camera), rows = twin.random_scene(seed, degree=1), np.arange(0, 60, 2)
    inputs = [each.requires_grad_() for each in (0.1 * torch.randn(30, 3), torch.rand(30))]
    return (gaussians, camera, Trainable(rows, np.zeros(30), np.ones(30))), inputs


@given(st.integers(0, 999))
def test_the_torch_view_matches_numbas(seed):
    scene, inputs = trainable_scene(seed)
    view = CompiledView(*scene)
    assert_draw_alike(accelerated.TorchView(view, torch.device("cpu")), view, [*inputs, torch.tensor(0.3)])


@given(st.integers(0, 999))
def test_round_gaussians_in_torch_match_numbas(seed):
    torch.manual_seed(seed)
    centres, colors, opacities = 24 * torch.rand(2, 40, 2) - 3, torch.rand(2, 40, 3), torch.rand(40)
    scene = [centres.requires_grad_(), 2 * torch.rand(2, 40), colors.requires_grad_(), opacities.requires_grad_()]
    assert_draw_alike(accelerated.draw_round_in_torch, moving._Draw.apply, [*scene, torch.rand(2, 15, 19, 3)])


def test_the_blur_in_torch_matches_opencvs():
    image = torch.rand(3, 20, 17).requires_grad_()
    torch.testing.assert_close(convolved(image, 2), blur(image, 2))


def test_gsplat_is_given_the_scene_as_its_signature_and_its_own_projection_expect():
    from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci

    (gaussians, camera, trainable), inputs = trainable_scene(0)
    with patch("gsplat.rasterization", autospec=True) as call:
        call.return_value = torch.zeros(1, 37, 37, 3), torch.zeros(1, 37, 37, 1), {}
        assert (
            accelerated.GsplatView(gaussians, camera, trainable)(
                *(each.to(accelerated.device()) for each in inputs), 0.3
            )
            == 0.3
        ).all()
    means, quats, scales, opacities, colors, pose, lens = (each.detach().cpu() for each in call.call_args.args[:7])
    covariances, _ = _quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    _, centres, _, conics, _ = _fully_fused_projection(means, covariances, pose, lens, 37, 37)
    wanted = twin.project(gaussians, camera)
    torch.testing.assert_close((centres[0].double(), conics[0].double()), wanted[:2], atol=2e-3, rtol=1e-3)
    torch.testing.assert_close(colors[::2], (wanted[3][::2].float() + inputs[0]).clamp(min=0))
    assert torch.equal(opacities[::2], inputs[1])


@needs_cuda
def test_gsplat_draws_as_numba_does(monkeypatch):
    monkeypatch.setattr(accelerated, "device", lambda: torch.device("cuda"))
    if not accelerated.gsplat_runs.__wrapped__():
        pytest.skip("gsplat's kernels cannot be built here")
    scene, inputs = trainable_scene(0)
    view = accelerated.GsplatView(*scene)
    assert_draw_alike(lambda *values: view(*(each.cuda() for each in values)), CompiledView(*scene), inputs, atol=0.02)


@pytest.mark.parametrize("device", [pretend_gpu.NAME, pytest.param("cuda", marks=needs_cuda)])
def test_each_job_runs_on_a_device_and_agrees_with_the_cpu(device, tiny_clip, tmp_path):
    command = [sys.executable, Path(on_device.__file__), tmp_path / "out.npz", tiny_clip]
    subprocess.run(command, env=os.environ | {"FACESHELL_DEVICE": device}, check=True)
    found, wanted = np.load(tmp_path / "out.npz"), on_device.talking()
    for name, atol in [("shapes", 2e-3), ("frame", 4), ("gaps", 2e-3), ("slopes", 0.05)]:
        np.testing.assert_allclose(found[name], wanted[name].astype(float), atol=atol)
    assert found["last"].mean() < 0.95 * found["first"].mean() and np.abs(found["change"]).max() > 0
    for recipe in ("default", "paper"):
        shown, drawn, *_ = found[recipe]
        assert 36 < shown < 90 and shown == pytest.approx(drawn, abs=0.3)
    assert found["default"][-1] < found["default"][2]  # its loss fell
