"""Gaussians, their files, cameras and rasterisers."""
