"""Test an environment against the protocol."""
