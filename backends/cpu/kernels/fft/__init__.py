"""The fast Fourier transform of any length, as routines that all calls share."""
