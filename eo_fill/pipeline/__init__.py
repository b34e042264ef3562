"""Works out what is missing, and the Dask graph that makes it."""
