"""Imputation from donor rows."""
