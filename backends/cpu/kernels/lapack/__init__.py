"""Large factorisations. LAPACK and BLAS do the pieces, and our pool shares those out."""
