"""The imputers' input and output."""
