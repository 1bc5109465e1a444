"""Where jobs run: in this process, in the local pool, or on a Dask cluster."""
