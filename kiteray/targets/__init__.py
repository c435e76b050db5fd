"""Reading data sets, decoding images and drawing probes."""
