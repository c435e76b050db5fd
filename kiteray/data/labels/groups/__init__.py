"""Groups that columns or names give away, such as the images of one patient."""
