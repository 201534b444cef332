"""Landmarks, masks, the front of a head, and lifting a photo to 3D."""
