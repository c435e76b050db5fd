"""What the files of a folder or an archive say about its images: classes, values, masks, boxes and groups."""
