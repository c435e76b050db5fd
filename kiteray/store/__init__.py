"""What is kept between runs: Arrow feature tables, cache entries and run records."""
