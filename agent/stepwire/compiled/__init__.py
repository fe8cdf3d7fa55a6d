"""The means by which code written once runs compiled by numba, or interpreted beside a torch module."""
