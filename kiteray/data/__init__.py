"""Reading data sets, decoding their images and sampling them."""
