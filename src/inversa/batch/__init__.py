"""Many soundings at once: on this machine's cores or a Dask cluster, in memory or into a store."""
