"""Tests of gpuclust.workflow."""
