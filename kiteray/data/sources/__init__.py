"""Where the bytes are: folders and archives, and finding and reading the images in them."""
