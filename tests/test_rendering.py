from dataclasses import replace

import numpy as np
import pytest
import torch
import twin
from hypothesis import given
from hypothesis import strategies as st

from faceshell.splats.camera import Camera
from faceshell.splats.compiled import CompiledView
from faceshell.splats.gaussians import logit
from faceshell.splats.projection import project
from faceshell.splats.raster import Trainable, rasterize

seeds, degrees = st.integers(0, 10**6), st.integers(0, 3)


@given(seeds, degrees)
def test_projection_agrees_with_gsplat(seed, degree):
    gaussians, camera = twin.random_scene(seed, degree=degree)
    for ours, theirs in zip(project(gaussians, camera), twin.project(gaussians, camera), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


@given(seeds, degrees)
def test_rasteriser_agrees_with_its_twin(seed, degree):
    gaussians, camera = twin.random_scene(seed, degree=degree)
    view = rasterize(gaussians, camera)
    difference = (
        view.color
        + 0.3 * view.light[..., None]
        - twin.render(gaussians, camera, background=0.3).permute(1, 2, 0).numpy()
    )
    assert np.abs(difference).max() < 0.01  # a fragment right at the 1/255 cut may fall either way
    assert np.abs(difference).mean() < 2e-5
    assert view.visibility.sum() == pytest.approx((1 - view.light).sum(), rel=1e-3)


def test_a_real_head_agrees_with_the_twin(james):
    camera = james.frame.camera(15, 15, size=24)
    expected = twin.render(james.gaussians, camera).permute(1, 2, 0).numpy()
    assert np.abs(rasterize(james.gaussians, camera).image() - 255 * expected.clip(0, 1)).max() < 1.5


@given(seeds, degrees, st.sampled_from([1, 3]))
def test_compiled_values_and_gradients_agree_with_autograd(seed, degree, every):
    gaussians, camera = twin.random_scene(seed, degree=degree)
    rows, rng = np.arange(0, len(gaussians), every), torch.Generator().manual_seed(seed)
    view = CompiledView(gaussians, camera, Trainable(rows, np.zeros(len(rows)), np.ones(len(rows))))
    tint = (0.2 * torch.randn(len(rows), 3, generator=rng)).requires_grad_()
    opacities = torch.rand(len(rows), generator=rng).requires_grad_()
    upstream, at = torch.randn(3, camera.size, camera.size, generator=rng), (torch.tensor(rows),)

    ours = view(tint, opacities, 0.7)
    all_tints = torch.zeros(len(gaussians), 3).index_put(at, tint)
    theirs = twin.render(gaussians, camera, all_tints, torch.tensor(gaussians.opacities).index_put(at, opacities), 0.7)
    assert (ours - theirs).abs().mean() < 2e-5
    gradients = (torch.autograd.grad((image * upstream).sum(), (tint, opacities)) for image in (ours, theirs))
    for got, expected in zip(*gradients, strict=True):
        assert (got - expected).norm() < 5e-3 * expected.norm()


def test_a_tolerance_drops_fragments_but_not_their_colour():
    gaussians, camera = twin.random_scene(1, count=600)
    opacities = gaussians.opacities
    everything = Trainable(np.arange(600), opacities, opacities)
    exact, thinned = (CompiledView(gaussians, camera, everything, tolerance=each) for each in (0, 0.01))
    assert len(thinned.fragments.slots) < 0.7 * len(exact.fragments.slots)
    inputs = torch.zeros(600, 3), torch.tensor(opacities)
    torch.testing.assert_close(thinned(*inputs), exact(*inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("field", ["means", "quats", "log_scales", "logits", "sh"])
def test_a_gaussian_that_is_not_a_number_is_not_drawn(field):
    gaussians, camera = twin.random_scene(2)
    getattr(gaussians, field)[:5] = np.nan
    np.testing.assert_array_equal(rasterize(gaussians, camera).image(), rasterize(gaussians[5:], camera).image())


def test_infinite_opacity_is_opaque():
    gaussians, camera = twin.random_scene(3)
    endless, opaque = (
        rasterize(replace(gaussians, logits=each), camera) for each in (np.full(60, np.inf), logit(np.ones(60)))
    )
    np.testing.assert_allclose(endless.color, opaque.color, atol=1e-4)


@given(st.floats(-180, 180), st.floats(-90, 90))
def test_cameras_are_rigid_and_unproject_what_they_project(azimuth, elevation):
    camera = Camera.orbit(np.array([1.0, 2, 3]), np.eye(3), 5, azimuth, elevation, 64, 50)
    points = np.random.default_rng(0).normal([1, 2, 3], 0.5, (9, 3))
    assert np.linalg.det(camera.rotation) == pytest.approx(1)
    depths = (points - camera.position) @ camera.rotation[2]
    np.testing.assert_allclose(camera.unproject(camera.project(points), depths), points, atol=1e-9)


def test_the_front_camera_has_x_to_its_right_and_y_up():
    camera = Camera.orbit(np.zeros(3), np.eye(3), 2, 0, 0, 100, 90)
    np.testing.assert_allclose(camera.project(np.array([[1.0, 0, 0], [0, 1, 0]])), [[75, 50], [50, 25]])
