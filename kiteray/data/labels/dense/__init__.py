"""Reading masks and boxes: pairing their files with pictures, and working out their classes and splits."""
