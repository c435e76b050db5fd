"""What segmentation and detection share. Only the head needs torch."""
