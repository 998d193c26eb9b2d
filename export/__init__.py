"""Writers of formats that other tools run."""
