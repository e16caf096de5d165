"""HDF5 and NetCDF files, through h5py and its kin, and the filter that keeps each of their chunks as a frame."""
