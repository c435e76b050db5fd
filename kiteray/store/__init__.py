"""What is kept between runs: Arrow feature tables, remembered results and run records."""
