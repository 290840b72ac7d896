"""Low-precision scores that reject candidates before exact refinement."""
