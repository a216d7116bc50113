"""The machines that grade: devices, slots, calibration, Dask and the doctor."""
