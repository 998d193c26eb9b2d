"""`torch.nn`: modules, and the operators behind its layers."""
