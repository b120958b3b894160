"""Gradients, derived as tensor expressions from the outputs back to the inputs."""

from refcomp.te.autodiff.backpropagation import gradient
from refcomp.te.autodiff.custom_gradients import with_gradient

__all__ = ["gradient", "with_gradient"]
