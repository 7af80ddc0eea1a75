"""Results on disk: batches in Zarr, single results in netCDF."""
