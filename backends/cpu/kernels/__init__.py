"""Schedules: functions that emit the code of one kind of computation through `tir`."""
