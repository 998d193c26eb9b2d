"""Passes about writes, views and strides."""
