"""Test an agent without a real model."""

from legionpy._models.scripted import ScriptedModel

__all__ = ["ScriptedModel"]
