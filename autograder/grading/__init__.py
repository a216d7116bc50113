"""Answers -> a result; a class -> results, on local devices or on Dask."""
