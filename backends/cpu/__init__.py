"""Native code for CPUs: one TIR module for the whole program."""
